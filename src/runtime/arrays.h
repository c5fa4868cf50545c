#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "partita/types.h"
#include "runtime/evaluator.h"

// An evaluation's results as arrays, laid out as by transformers' Seq2SeqTrainer.
namespace partita {

// For the ranks to exchange.
std::string pack(const Array& array);
Array unpack(std::string_view packed);

// [1, length], before the shift of a decoder-only model's labels.
Array labels_of(const Task& task, const Example& example);

// Both take their rows' logits away from the evaluation.
EvalPrediction lay_out(const Task& task, Evaluation& evaluation);
EvalPrediction lay_out_round(const Task& task, std::span<const Batch> round, Evaluation& evaluation);

}  // namespace partita
