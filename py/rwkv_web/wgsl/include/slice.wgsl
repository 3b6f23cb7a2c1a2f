// A slice of a matrix's rows while it is merged or quantised, as f32.
struct Slice {
  place: Place,   // the packed rows that are read or written
  columns: u32,
  stride: u32,    // of `work`, in vectors; whole blocks of every format
  keep: f32,
  scale: f32,
}

var<uniform> slice: Slice;
var<storage, read_write> work: array<vec4f>;  // [rows, stride]
