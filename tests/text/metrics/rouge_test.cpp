#include "text/metrics/rouge.h"

#include <gtest/gtest.h>

#include "core/error.h"
#include "text/metrics/porter_stemmer.h"
#include "text/metrics/sentences.h"

namespace partita {
namespace {

using Sentences = std::vector<std::string_view>;

TEST(Sentences, EndAtPunctuationBeforeASpace) {
  EXPECT_EQ(split_sentences("It rained. Did it?  Yes! no"), (Sentences{"It rained.", "Did it?", "Yes!", "no"}));
  EXPECT_EQ(split_sentences("it rained . so we left ."), (Sentences{"it rained .", "so we left ."}));
  EXPECT_EQ(split_sentences("Take plan B. It cost 3.5. Fine"), (Sentences{"Take plan B.", "It cost 3.5.", "Fine"}));
}

TEST(Sentences, EndAtLineBreaks) {
  EXPECT_EQ(split_sentences("one\r\n\ntwo e.g.\nthree\n"), (Sentences{"one", "two e.g.", "three"}));
  EXPECT_TRUE(split_sentences(" \n").empty());
}

TEST(Sentences, RunPastAbbreviations) {
  for (const std::string_view text : {"Fruit (e.g. pears), i.e. food.", "See Fig. 2 of Doe et al. for U.S. data.",
                                      "Mr. X vs. dr. Y", "Version 1.5 of main.cpp?!"}) {
    EXPECT_EQ(split_sentences(text), Sentences{text});
  }
  EXPECT_EQ(split_sentences("It is final. Go"), (Sentences{"It is final.", "Go"}));
}

// Expected values here and below are those of nltk and rouge-score.
TEST(PorterStemmer, FollowsNltk) {
  EXPECT_EQ(porter_stem("generalizations"), "gener");
  EXPECT_EQ(porter_stem("hopping"), "hop");
  EXPECT_EQ(porter_stem("ties"), "tie");
  EXPECT_EQ(porter_stem("dying"), "die");
  EXPECT_EQ(porter_stem("enjoy"), "enjoy");
}

TEST(Rouge, OnlyLsumForgivesSwappedSentences) {
  const RougeScores scores =
      rouge("The bridge closed. Ferries are running today.", "Ferries run today. The bridge closes.");
  EXPECT_EQ(scores.rouge1, 0.923076923076923);
  EXPECT_EQ(scores.rouge2, 0.5454545454545454);
  EXPECT_EQ(scores.rougeL, 0.4615384615384615);
  EXPECT_EQ(scores.rougeLsum, 0.923076923076923);
}

TEST(Rouge, NeedsAReference) { EXPECT_THROW(rouge(std::vector<std::string>(), "a"), InputError); }

TEST(Rouge, IsZeroWithoutWords) {
  for (const RougeScores& scores : {rouge("", "a b"), rouge("a b", "?!"), rouge("", "")}) {
    EXPECT_EQ(scores.rouge1 + scores.rouge2 + scores.rougeL + scores.rougeLsum, 0);
  }
}

}  // namespace
}  // namespace partita
