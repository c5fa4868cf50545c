// A row's result must not depend on the rows beside it, on the kernel that its shape selects, or on what is fused.
#include <fmt/format.h>
#include <omp.h>

#include <cmath>

#include "tests/kernels/harness.h"

namespace partita {

TEST_P(KernelTest, MultipliesARowAlikeInAnyBatch) {
  constexpr int64_t kRows = 600;
  for (const auto& [width, depth] :
       {std::pair{1032, 1088}, {250, 2048}, {77, 523}, {16, 12480}, {17'003, 264}, {4100, 320}, {10'001, 192}}) {
    const Tensor input = put(random(kRows, depth), dtype());
    const Tensor weight = put(random(width, depth), dtype());
    const Tensor bias = put(random(1, width), dtype());
    const Matrix residual = random(kRows, width);
    const Tensor all = put(residual, DType::f32);
    kernels_->linear(weight, {.input = input, .bias = bias, .output = all, .accumulate = true});
    for (const int threads : {1, 3}) {
      const int before = omp_get_max_threads();
      omp_set_num_threads(threads);
      // Factors that are not aligned take another kernel.
      const Tensor moved = put(get(input), dtype(), 0, threads == 1 ? 0 : 1);
      const Tensor parts = put(residual, DType::f32);
      int64_t first = 0;
      for (const int64_t rows : {1, 2, 3, 5, 8, 9, 16, 17, 40, 64, 65, 130, 240}) {
        kernels_->linear(weight, {.input = moved.slice_rows(first, rows),
                                  .bias = bias,
                                  .output = parts.slice_rows(first, rows),
                                  .accumulate = true});
        first += rows;
      }
      omp_set_num_threads(before);
      EXPECT_TRUE(get(parts).values == get(all).values)
          << fmt::format("width {}, depth {}, {} threads", width, depth, threads);
    }
  }
}

// As inference fuses it, as training runs it, and as three ranks compute it from their shards.
TEST_P(KernelTest, ActivatesAlikeOnEveryPath) {
  constexpr int64_t kDepth = 192;
  for (const auto& [rows, width] : {std::pair{3, 200}, {150, 1000}, {5, 37}, {2, 4100}}) {
    for (const Activation activation : {Activation::relu, Activation::gelu, Activation::gelu_tanh, Activation::silu}) {
      for (const bool gated : {false, true}) {
        SCOPED_TRACE(fmt::format("{} rows, activation {}, gated {}", rows, static_cast<int>(activation), gated));
        const int64_t outputs = gated ? 2 * width : width;
        const Tensor input = put(random(rows, kDepth), dtype());
        const Tensor weight = put(random(outputs, kDepth, 2 / std::sqrt(kDepth)), dtype());
        const Tensor bias = put(random(1, outputs), dtype());
        const Tensor gate_up = poisoned(rows, outputs, dtype());
        const Tensor fused = poisoned(rows, width, dtype());
        kernels_->linear(weight, {.input = input,
                                  .bias = bias,
                                  .output = fused,
                                  .activation = activation,
                                  .gated = gated,
                                  .matmul_scratch = gate_up});

        kernels_->linear(weight, {.input = input, .bias = bias, .output = gate_up});
        for (const float rate : {0.0F, 0.25F}) {
          const ActivateOp apart{gate_up, activation, gated, dropout_for(rows, rate), poisoned(rows, width, dtype())};
          const LinearOp trained{.input = input,
                                 .bias = bias,
                                 .output = poisoned(rows, width, dtype()),
                                 .activation = activation,
                                 .gated = gated,
                                 .kept = poisoned(rows, outputs, dtype()),
                                 .dropout = apart.dropout};
          kernels_->activate(apart);
          kernels_->linear(weight, trained);
          EXPECT_TRUE(get(trained.kept).values == get(gate_up).values);
          EXPECT_TRUE(get(trained.output).values == get(apart.activated).values);
          EXPECT_EQ(get(trained.output).values == get(fused).values, rate == 0);
        }

        const RankParts parts{poisoned(int64_t{3} * rows, ceil_div(outputs, 3), DType::f32), rows,
                              ceil_div(outputs, 3)};
        for (int64_t rank = 0; rank < 3; ++rank) {
          const Tensor shard = weight.slice_rows(rank * parts.run, std::min(parts.run, outputs - rank * parts.run));
          kernels_->linear(
              shard, {.input = input, .output = parts.values.slice_rows(rank * rows, rows).slice_cols(0, shard.rows)});
        }
        const Tensor joined = poisoned(rows, width, dtype());
        kernels_->join({parts, bias, joined, activation, gated});
        EXPECT_TRUE(get(joined).values == get(fused).values);
      }
    }
  }
}

// Many rows are turned in the matmul's kernel. There, a block takes several tiles, the last are not whole, and one tile
// may hold queries, keys and values.
TEST_P(KernelTest, TurnsProjectionsAlikeOnEveryPath) {
  struct Case {
    Heads heads;
    int64_t depth;
    bool normed, biased, adapted;
  };
  const int64_t rows = is_on_gpu() ? 3001 : 37;
  std::vector<int32_t> positions(rows);
  for (int64_t row = 0; row < rows; ++row) positions[row] = static_cast<int32_t>(row * 7919 % 131'072);
  for (const auto& [heads, depth, normed, biased, adapted] :
       {Case{{.count = 21, .size = 64, .group = 7}, 128, false, true, false},
        Case{{.count = 21, .size = 64, .group = 7}, 192, true, false, true},
        Case{{.count = 9, .size = 128, .group = 3}, 1088, true, false, false},
        Case{{.count = 9, .size = 128, .group = 3}, 64, false, true, true},
        Case{{.count = 4, .size = 256, .group = 2}, 192, true, true, false}}) {
    SCOPED_TRACE(fmt::format("head size {}, depth {}", heads.size, depth));
    const int64_t turned = heads.width() + heads.key_width();
    const int64_t width = turned + heads.key_width();
    Matrix frequencies(1, heads.size / 2);
    for (int pair = 0; pair < frequencies.cols; ++pair) frequencies(0, pair) = std::exp2(-pair % 13);
    const auto gains = [&](int64_t count) {
      return Norm{NormKind::rms, put(random(1, count), dtype()), {}, 0.5F, 1, 1};
    };
    const Tensor weight = put(random(width, depth, 1 / std::sqrt(depth)), dtype());
    LinearOp op{.input = put(random(rows, depth), adapted ? dtype() : DType::f32),
                .bias = biased ? put(random(1, width), dtype()) : Tensor(),
                .norm_scratch = poisoned(rows, depth, dtype()),
                .sum_scratch = poisoned(rows, width, DType::f32)};
    if (adapted) {
      op.low_rank = {{{{put(random(rows, 8), dtype()), put(random(turned, 8), dtype()), 0, 0.5F}}}, 1};
    } else {
      op.norm = gains(depth);
    }
    RotaryOp turn{
        .heads = heads, .positions = put(positions), .frequencies = put(frequencies, DType::f32), .factor = 1.25F};
    if (normed) std::tie(turn.query_norm, turn.key_norm) = std::pair{gains(heads.size), gains(heads.size)};
    const auto project = [&](bool is_fused) {
      op.output = poisoned(rows, width, dtype(), 8);
      turn.vectors = op.output.slice_cols(0, turned);
      if (!turn.key_norm.weight.empty()) turn.kept_input = poisoned(rows, turned, dtype(), 16);
      op.rotary = is_fused ? std::optional(turn) : std::nullopt;
      kernels_->linear(weight, op);
      if (!is_fused) kernels_->rotate(turn);
      return std::pair{get(op.output).values,
                       turn.kept_input.empty() ? std::vector<double>() : get(turn.kept_input).values};
    };
    EXPECT_TRUE(project(true) == project(false));
  }
}

TEST_P(KernelTest, DropsAndAddsAlikeOnEveryPath) {
  for (const auto& [rows, width] : {std::pair{5, 37}, {300, 1000}}) {
    const Tensor input = put(random(rows, 192), dtype());
    const Tensor weight = put(random(width, 192), dtype());
    const Matrix residual = random(rows, width);
    const DropoutOp apart{poisoned(rows, width, DType::f32), dropout_for(rows, 0.25F), put(residual, DType::f32), true};
    kernels_->linear(weight, {.input = input, .output = apart.input});
    training_->dropout(apart);
    const LinearOp fused{.input = input,
                         .output = put(residual, DType::f32),
                         .accumulate = true,
                         .dropout = apart.dropout,
                         .dropout_scratch = poisoned(rows, width, DType::f32)};
    kernels_->linear(weight, fused);
    EXPECT_TRUE(get(fused.output).values == get(apart.output).values) << rows;
  }
}

// A few rows have their norm in the matmul's kernel.
TEST_P(KernelTest, NormalizesAndMultipliesARowAlikeInAnyBatch) {
  constexpr int64_t kRows = 40;
  constexpr int64_t kWidth = 72;
  for (const NormKind kind : {NormKind::none, NormKind::rms, NormKind::layer}) {
    for (const int64_t depth : {24, 1000, 2048, 4096, 8192}) {
      const Tensor input = put(random(kRows, depth), DType::f32);
      const Tensor weight = put(random(kWidth, depth), dtype());
      const Norm norm{kind, kind == NormKind::none ? Tensor() : put(random(1, depth), dtype()),
                      kind == NormKind::layer ? put(random(1, depth), dtype()) : Tensor(), 1e-5F};
      const auto multiply = [&](std::initializer_list<int64_t> batches) {
        const Tensor output = poisoned(kRows, kWidth, DType::f32);
        int64_t first = 0;
        for (const int64_t rows : batches) {
          kernels_->linear(weight, {.input = input.slice_rows(first, rows),
                                    .norm = norm,
                                    .output = output.slice_rows(first, rows),
                                    .norm_scratch = poisoned(rows, depth, dtype())});
          first += rows;
        }
        return get(output).values;
      };
      EXPECT_TRUE(multiply({1, 2, 3, 4, 8, 22}) == multiply({kRows}))
          << fmt::format("norm {}, depth {}", static_cast<int>(kind), depth);
    }
  }
}

TEST_P(KernelTest, NormalizesARowAlikeInAnyBatch) {
  constexpr int64_t kRows = 300;
  for (const NormKind kind : {NormKind::rms, NormKind::layer}) {
    const Matrix values = random(kRows, 4104);
    const Norm norm{kind, put(random(1, values.cols), dtype()), {}, 1e-5F};
    const Tensor all = put(values, DType::f32);
    const Tensor singly = put(values, DType::f32);
    const Tensor output = poisoned(kRows, values.cols, dtype());
    kernels_->normalize({all, norm, output, /*updates_input=*/true});
    for (int64_t row = 0; row < kRows; ++row) {
      kernels_->normalize({singly.slice_rows(row, 1), norm, output.slice_rows(row, 1), /*updates_input=*/true});
    }
    EXPECT_TRUE(get(singly).values == get(all).values);
  }
}

}  // namespace partita
