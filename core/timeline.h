#pragma once

#include <array>
#include <map>
#include <string>
#include <vector>

#include "core/device.h"

namespace partita {

// When the streams did what. Everything is an NVTX range, but only the first few passes of each name are timed, with
// what follows each until the next pass, so a long run costs no more than a short one.
class Timeline {
 public:
  enum class Lane { passes, compute, gathers };

  struct Span {
    std::string name;
    Lane lane = Lane::passes;
    double start = 0;  // seconds of the system's clock
    double end = 0;
  };

  explicit Timeline(Device& device);

  bool times_next(const std::string& pass) const;
  // Ended by end(Lane::passes).
  void begin_pass(const std::string& name);
  // Times nothing until the next pass, as a capture needs.
  void pause() { is_timing_ = false; }

  // A lane has one open span at a time.
  void begin(Lane lane, const std::string& name);
  void end(Lane lane) noexcept;

  // Waits for the streams.
  std::vector<Span> read() const;

 private:
  struct Marked {
    std::string name;
    Lane lane = Lane::passes;
    size_t start = 0;
    size_t end = 0;  // 0 while it is open
  };

  size_t mark(Lane lane);

  Device& device_;
  std::unique_ptr<StreamClock> clock_;
  double origin_ = 0;
  bool is_timing_ = false;
  size_t marks_ = 0;
  std::map<std::string, int> timed_passes_;
  std::vector<Marked> spans_;
  std::array<size_t, 3> open_{};  // by lane
};

}  // namespace partita
