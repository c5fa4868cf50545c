#include "comm/nccl/nccl_collectives.h"
#include "core/error.h"

namespace partita {

std::string nccl_version() { return ""; }

std::unique_ptr<Collectives> make_nccl_collectives(World& /*world*/, Device& /*device*/, void* /*stream*/,
                                                   bool /*gpus_are_shared*/) {
  throw InputError("this program was built without NCCL");
}

}  // namespace partita
