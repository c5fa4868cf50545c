#pragma once

#include <mpi.h>

#include <condition_variable>
#include <future>
#include <list>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "comm/watchdog.h"
#include "comm/world.h"

namespace partita::mpi {

// A thread that carries heartbeats, error messages and questions between rank 0 and each other rank, whatever
// collectives they are in. It has an MPI communicator of its own. The MPI world owns it.
class ControlChannel {
 public:
  // Collective.
  ControlChannel(const Placement& placement, Watchdog& watchdog);

  // Sends rank 0 a message, with which its watchdog ends the job.
  void raise_alarm(const std::string& message);
  // Makes the other ranks exit without a message. It waits only briefly for that to be sent.
  void dismiss_others();
  // As in World. One thread asks at a time.
  void answer_with(const World::Answer& answer);
  std::string ask_root(const std::string& question);
  // Collective. Call it before destroying the channel. No message is under way afterwards.
  void close();

 private:
  enum Kind : char {
    kHeartbeat = 'P',
    kAlarm = 'A',
    kExitQuietly = 'D',
    kFarewell = 'F',
    kQuestion = 'Q',
    kReply = 'R'
  };

  struct Message {
    int rank = 0;
    std::string text;  // starts with its kind
    MPI_Request request = MPI_REQUEST_NULL;
  };

  void post(const std::vector<int>& ranks, Kind kind, const std::string& text = "");
  void work();
  void post_heartbeats();
  void send();
  void receive();
  void take(int rank, Kind kind, std::string text);

  Placement placement_;
  Watchdog& watchdog_;
  MPI_Comm communicator_;
  std::vector<int> peers_;
  size_t farewells_ = 0;
  std::list<Message> sent_;  // and not yet taken by MPI

  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<Message> outbox_;
  World::Answer answer_;
  std::promise<std::string> reply_;
  bool is_closing_ = false;
  std::thread thread_;
};

}  // namespace partita::mpi
