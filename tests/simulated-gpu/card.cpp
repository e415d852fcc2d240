// Implements card.h.

#include "card.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <sstream>

namespace simulator {
namespace {

std::atomic<ptrdiff_t> allocated_bytes[kMaxCards];
std::atomic<bool> contexts[kMaxCards];
std::atomic<bool> stalled;

// SIMULATED_GPU_USED_MIB is a comma-separated list with one entry for each card.
size_t bytes_of_other_programs(int card) {
  std::istringstream list(setting("USED_MIB"));
  std::string entry;
  for (int index = 0; std::getline(list, entry, ','); ++index) {
    if (index == card) return std::stoul(entry) << 20;
  }
  return 0;
}

}  // namespace

thread_local int current_card = 0;
thread_local const char* current_operator = "";

std::string setting(const char* name) {
  const char* value = getenv((std::string("SIMULATED_GPU_") + name).c_str());
  return value ? value : "";
}

int card_count() { return std::min(std::stoi(setting("COUNT")), kMaxCards); }

int capability() { return std::stoi(setting("CAPABILITY")); }

size_t total_bytes() { return std::stoul(setting("MEMORY_MIB")) << 20; }

size_t free_bytes(int card) {
  size_t taken = bytes_of_other_programs(card) + allocated_bytes[card];
  return total_bytes() - std::min(taken, total_bytes());
}

void count_allocation(int card, ptrdiff_t bytes) { allocated_bytes[card] += bytes; }

void create_context(int card) {
  if (!contexts[card].exchange(true)) trace("context", "", card);
}

bool has_context(int card) { return contexts[card]; }

void trace(const char* event, const std::string& detail, int card) {
  static const int file = open(setting("TRACE").c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0644);
  if (file < 0) return;
  // One write for each line keeps the lines of several threads and ranks apart.
  std::string line = "simulated-gpu cuda:" + std::to_string(card) + " " + event + " " + detail + "\n";
  if (write(file, line.data(), line.size()) < 0) abort();
}

void set_stalled(bool is_stalled) { stalled = is_stalled; }

bool is_stalled() { return stalled; }

void synchronize_host() {
  trace("sync", current_operator);
  while (stalled) usleep(1000);
}

}  // namespace simulator
