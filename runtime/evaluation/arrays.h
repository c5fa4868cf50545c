#pragma once

#include <span>

#include "runtime/evaluation/eval_set.h"
#include "runtime/evaluation/evaluation.h"

// An evaluation's results as arrays, laid out as by transformers' Seq2SeqTrainer.
namespace partita {

// [1, length], before the shift of a decoder-only model's labels.
Array labels_of(const Example& example, const ModelSpec& spec);

// Both take their rows' logits away from the evaluation.
EvalPrediction lay_out(const EvalSet& set, const ModelSpec& spec, Evaluation& evaluation);
EvalPrediction lay_out_round(const EvalSet& set, const ModelSpec& spec, std::span<const RowIndices> round,
                             Evaluation& evaluation);

}  // namespace partita
