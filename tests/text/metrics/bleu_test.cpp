#include "text/metrics/bleu.h"

#include <gtest/gtest.h>

#include "core/error.h"

namespace partita {
namespace {

TEST(Bleu, IsZeroForAnEmptyCorpus) { EXPECT_EQ(corpus_bleu({}, {}), 0); }

TEST(Bleu, NeedsAReferenceForEachPrediction) {
  EXPECT_THROW(corpus_bleu({"a"}, {}), InputError);
  EXPECT_THROW(corpus_bleu({"a", "b"}, {{"a"}, {}}), InputError);
}

}  // namespace
}  // namespace partita
