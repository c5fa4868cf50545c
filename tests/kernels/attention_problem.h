#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/kernels/harness.h"

namespace partita {

// Either side of each kernel's limits on size and alignment.
inline const std::vector<Heads> kHeads{{3, 64, 1},     {4, 8, 0.5F, 2}, {2, 13, 1},
                                       {1, 72, 0.25F}, {3, 128, 1, 3},  {1, 256, 0.5F}};

constexpr int kReach = 20;
constexpr int kLongest = 1700;

// `growing_keys` has no bias. Its scores grow so fast that a GPU's running maximum rises at some tiles, and not at
// others.
enum class Bias { none, by_distance, by_key, sinks, cap, growing_keys };
constexpr float kCap = 1.5F;

// In reverse. Each distance within reach has a bucket of its own, except for two that share one.
inline int32_t bucket_of(int64_t distance) {
  return static_cast<int32_t>(kReach - std::clamp<int64_t>(distance == -9 ? 5 : distance, -kReach, kReach));
}

inline std::vector<int64_t> range(int64_t first, int64_t count) {
  std::vector<int64_t> rows(count);
  std::iota(rows.begin(), rows.end(), first);
  return rows;
}

inline std::vector<int32_t> offsets_of(const std::vector<int32_t>& lengths) {
  std::vector<int32_t> offsets(lengths.size() + 1);
  std::partial_sum(lengths.begin(), lengths.end(), offsets.begin() + 1);
  return offsets;
}

struct Case {
  const char* name;
  std::vector<int32_t> query_lengths, key_lengths;
  bool causal;
  Bias bias;
  float dropout = 0;
  int window = 0;

  // Calls `body(row, position, key_rows)` for each query of the first `sequences`.
  void for_each_query(size_t sequences, auto body) const {
    const auto query_offsets = offsets_of(query_lengths);
    const auto key_offsets = offsets_of(key_lengths);
    for (size_t sequence = 0; sequence < sequences; ++sequence) {
      const int64_t keys = key_lengths[sequence];
      for (int64_t query = 0; query < query_lengths[sequence]; ++query) {
        const int64_t position = query + (causal ? keys - query_lengths[sequence] : 0);
        body(query_offsets[sequence] + query, position, range(key_offsets[sequence], causal ? position + 1 : keys));
      }
    }
  }
};

struct Problem {
  Heads heads;
  Matrix queries, keys, values;
  Bias kind;
  Matrix bias;

  double score(int64_t row, int64_t head, int64_t key_row) const {
    double dot = 0;
    for (int i = 0; i < heads.size; ++i)
      dot += queries(row, head * heads.size + i) * keys(key_row, head / heads.group * heads.size + i);
    return kind == Bias::cap ? kCap * std::tanh(dot * heads.score_scale / kCap) : dot * heads.score_scale;
  }

  // The weights and their log sum, for the query of `row`, at `position`, against the keys of these rows.
  std::pair<std::vector<double>, double> softmax(int64_t row, int64_t position, int64_t head,
                                                 const std::vector<int64_t>& key_rows) const {
    std::vector<double> weights(key_rows.size());
    for (int64_t key = 0; key < std::ssize(key_rows); ++key) {
      double score = this->score(row, head, key_rows[key]);
      if (kind == Bias::by_distance) score += bias(bucket_of(key - position), head);
      if (kind == Bias::by_key) score += bias(head, key);
      weights[key] = heads.window > 0 && position - key >= heads.window ? 0 : std::exp(score);
    }
    const double total =
        std::accumulate(weights.begin(), weights.end(), kind == Bias::sinks ? std::exp(bias(0, head)) : 0);
    for (double& weight : weights) weight /= total;
    return {weights, std::log(total)};
  }

  void attend(int64_t row, int64_t position, const std::vector<int64_t>& key_rows, Matrix& output) const {
    for (int64_t head = 0; head < heads.count; ++head) {
      const std::vector<double> weights = softmax(row, position, head, key_rows).first;
      for (size_t key = 0; key < key_rows.size(); ++key) {
        for (int i = 0; i < heads.size; ++i) {
          output(row, head * heads.size + i) +=
              weights[key] * values(key_rows[key], head / heads.group * heads.size + i);
        }
      }
    }
  }
};

class AttentionFixture : public KernelTest {
 protected:
  Problem make_problem(Heads heads, int window, int64_t queries, int64_t keys, Bias kind) {
    heads.window = window;
    heads.cap = kind == Bias::cap ? kCap : 0;
    Problem problem{heads,
                    random(queries, heads.width(), 2 / std::sqrt(heads.size)),
                    random(keys, heads.key_width()),
                    random(keys, heads.key_width()),
                    kind,
                    kind == Bias::by_key ? random(heads.count, kLongest, 2) : random(2 * kReach + 1, heads.count, 2)};
    for (int64_t i = 0; kind == Bias::growing_keys && i < std::ssize(problem.keys.values); ++i)
      problem.keys.values[i] *= 1 << (i / heads.key_width() / 150 % 3);
    return problem;
  }

  PositionBias bias_of(const Problem& problem) {
    if (problem.kind == Bias::none || problem.kind == Bias::cap || problem.kind == Bias::growing_keys) return {};
    if (problem.kind == Bias::sinks) return {.sinks = put(problem.bias, dtype()).slice_rows(0, 1)};
    if (problem.kind == Bias::by_key) return {.by_key = put(problem.bias, DType::f32)};
    std::vector<int32_t> buckets(2 * kReach + 1);
    for (int distance = -kReach; distance <= kReach; ++distance) buckets[kReach + distance] = bucket_of(distance);
    return {put(problem.bias, dtype()), put(buckets)};
  }

  Sequences sequences(const std::vector<int32_t>& lengths) {
    return {put(offsets_of(lengths)), std::ssize(lengths), *std::max_element(lengths.begin(), lengths.end())};
  }
};

}  // namespace partita
