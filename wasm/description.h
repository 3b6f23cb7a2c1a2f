// The module describes itself, so that Python holds no copy of a layout or a number.
#pragma once
#include "simd.h"

// Lines of "name=number", and for a kernel ";type field" for each field of its struct, in order.
class Description {
 public:
  const char* text() const { return letters; }
  int size() const { return length; }

  void symbol(const char* name, auto address_or_number) {
    add("\n"), add(name), add("="), add(uint32_t(address_or_number));
  }

  template <class Arguments>
  void kernel(const char* name, auto* address) {
    symbol(name, address);
    Arguments blank{};
    auto print = [this](auto... words) { this->field(words...); };
    __builtin_dump_struct(&blank, print);
  }

 private:
  // The compiler calls this as it would printf. A nested struct's fields arrive one by one.
  template <class Value>
  void field(const char*, const char*, const char* type, const char* name, Value) {
    static_assert(sizeof(Value) == 4, "Every argument takes 32 bits");
    add(";"), add(type), add(" "), add(name);
  }
  void field(const char*, const char* = 0, const char* = 0, const char* = 0) {}

  __attribute__((noinline)) void add(const char* words) {
    while (*words) add_letter(*words++);
  }
  void add(uint32_t number) {
    if (number > 9) add(number / 10);
    add_letter('0' + number % 10);
  }
  void add_letter(char letter) {
    if (length + 1 == sizeof letters) __builtin_trap();
    letters[length++] = letter;
  }

  char letters[1 << 14];
  uint32_t length;
};
