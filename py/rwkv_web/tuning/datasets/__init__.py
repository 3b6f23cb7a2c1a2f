"""Reading the data that a model is tuned and evaluated on.

`files/` has a module for each kind of file, and `rows/` one for each shape of row. `encoding`
turns a row into tokens, and `reader` ties these together. `split` holds examples out, and
`preview` shows them.
"""
