#pragma once

#include <atomic>
#include <cstdint>
#include <list>
#include <optional>
#include <string>

// What the watchdog knows of this process's work. A job is ended once no rank has made progress for ddp_timeout
// seconds. Any thread may use all of it.
namespace partita {

// A piece of work is done. Time on the processor counts by itself, so this matters most in loops that block, and a loop
// that only polls must not call it. It takes a few nanoseconds.
void note_progress();

// While one lives, the process is inside Partita and owes progress. Otherwise a program does as it likes.
class Activity {
 public:
  // As "while reading rows.jsonl", for the message that ends a job which stalls there.
  explicit Activity(std::string place = "");
  ~Activity();
  Activity(const Activity&) = delete;
  Activity& operator=(const Activity&) = delete;

 private:
  std::list<std::string>::iterator place_;
};

// While one lives, a thread may spin for a rank or a device, so time on the processor is no progress. Its end is.
class Polling {
 public:
  Polling();
  ~Polling();
  Polling(const Polling&) = delete;
  Polling& operator=(const Polling&) = delete;
};

// A device notes its own progress by writing 1 here. It has a page to itself, which the device may map.
class alignas(4096) ProgressMailbox {
 public:
  ProgressMailbox();
  ~ProgressMailbox();
  ProgressMailbox(const ProgressMailbox&) = delete;
  ProgressMailbox& operator=(const ProgressMailbox&) = delete;

  std::atomic<uint32_t> flag = 0;
};

// The rest is for the watchdog.

// Whether progress was noted since this was last asked.
bool take_progress();
// The place of the latest Activity that lives.
std::optional<std::string> current_activity();
bool is_polling();

}  // namespace partita
