// No exception may reach Rust.
#pragma once

#include <cstring>
#include <exception>

// Runs `work`. Returns null, or the text of its exception from malloc.
template <typename Work>
char* error_of(Work work) noexcept {
  try {
    work();
    return nullptr;
  } catch (const std::exception& error) {
    return strdup(error.what());
  }
}
