#include "kernels/cuda/matmul.h"

#include "core/error.h"
#include "core/shared_library.h"

namespace partita::cuda {
namespace {

constexpr size_t kWorkspaceBytes = size_t{32} << 20;  // what cuBLAS advises for Hopper

// cublasLt.h wraps each _internal function in an inline one, which only adds the descriptor's size.
struct Cublas {
  SharedLibrary library{fmt::format("libcublasLt.so.{}", CUBLAS_VER_MAJOR)};
  PARTITA_LOADED(cublasLtCreate);
  PARTITA_LOADED(cublasLtDestroy);
  PARTITA_LOADED(cublasLtGetStatusString);
  PARTITA_LOADED(cublasLtGetVersion);
  PARTITA_LOADED(cublasLtMatmul);
  PARTITA_LOADED(cublasLtMatmulAlgoGetHeuristic);
  PARTITA_LOADED(cublasLtMatmulDescInit_internal);
  PARTITA_LOADED(cublasLtMatmulDescSetAttribute);
  PARTITA_LOADED(cublasLtMatmulPreferenceInit_internal);
  PARTITA_LOADED(cublasLtMatmulPreferenceSetAttribute);
  PARTITA_LOADED(cublasLtMatrixLayoutInit_internal);
};

// It is never destroyed, since a program's Trainer may outlive it otherwise.
const Cublas& cublas() {
  static const Cublas* const functions = new Cublas;
  return *functions;
}

void check_blas(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) throw Error("cuBLASLt failed: {}", cublas().cublasLtGetStatusString(status));
}

// cuBLAS is column-major, so it sees each of our matrices transposed.
cublasLtMatrixLayoutOpaque_t layout_of(const Tensor& tensor) {
  cublasLtMatrixLayoutOpaque_t layout{};
  const cudaDataType type = tensor.dtype == DType::f32    ? CUDA_R_32F
                            : tensor.dtype == DType::bf16 ? CUDA_R_16BF
                                                          : CUDA_R_16F;
  check_blas(cublas().cublasLtMatrixLayoutInit_internal(&layout, sizeof(layout), type, tensor.cols, tensor.rows,
                                                        tensor.stride));
  return layout;
}

// Capped at the widest load, so that where a matrix lies in an arena never changes the algorithm.
uint32_t alignment_of(const Tensor& tensor) {
  const uintptr_t bits = reinterpret_cast<uintptr_t>(tensor.data) | (tensor.stride * size_of(tensor.dtype)) | 16U;
  return bits & -bits;
}

template <typename T>
void prefer(cublasLtMatmulPreferenceOpaque_t& preference, cublasLtMatmulPreferenceAttributes_t attribute, T value) {
  check_blas(cublas().cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof(value)));
}

template <typename T>
void describe(cublasLtMatmulDescOpaque_t& operation, cublasLtMatmulDescAttributes_t attribute, T value) {
  check_blas(cublas().cublasLtMatmulDescSetAttribute(&operation, attribute, &value, sizeof(value)));
}

}  // namespace

std::string cublas_version() {
  const size_t code = cublas().cublasLtGetVersion();
  return fmt::format("{}.{}.{}", code / 10000, code / 100 % 100, code % 100);
}

Matmul::Matmul(Device& device) : workspace_(device.allocate(kWorkspaceBytes)) {
  check_blas(cublas().cublasLtCreate(&handle_));
}

Matmul::~Matmul() { cublas().cublasLtDestroy(handle_); }

void Matmul::run(Queue& queue, const MatmulOp& op) {
  const Tensor& left = op.left;
  const Tensor& right = op.right;
  const Tensor& output = op.output;
  cublasLtMatmulDescOpaque_t operation{};
  check_blas(cublas().cublasLtMatmulDescInit_internal(&operation, sizeof(operation), CUBLAS_COMPUTE_32F, CUDA_R_32F));
  describe(operation, CUBLASLT_MATMUL_DESC_TRANSB, op.transposes_left ? CUBLAS_OP_T : CUBLAS_OP_N);
  describe(operation, CUBLASLT_MATMUL_DESC_TRANSA, op.transposes_right ? CUBLAS_OP_T : CUBLAS_OP_N);
  auto right_layout = layout_of(right);
  auto left_layout = layout_of(left);
  auto output_layout = layout_of(output);

  const int64_t depth = op.transposes_left ? left.rows : left.cols;
  const Shape shape{output.rows,
                    output.cols,
                    depth,
                    (op.transposes_left ? 1 : 0) + (op.transposes_right ? 2 : 0),
                    left.stride,
                    right.stride,
                    output.stride,
                    static_cast<int64_t>(right.dtype),
                    static_cast<int64_t>(output.dtype),
                    alignment_of(left),
                    alignment_of(right),
                    alignment_of(output)};
  auto chosen = algorithms_.find(shape);
  if (chosen == algorithms_.end()) {
    cublasLtMatmulPreferenceOpaque_t preference{};
    check_blas(cublas().cublasLtMatmulPreferenceInit_internal(&preference, sizeof(preference)));
    prefer(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kWorkspaceBytes);
    // Split sums are joined in fp32 and in a fixed order.
    prefer(preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    prefer(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(right));
    prefer(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(left));
    prefer(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(output));
    prefer(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(output));
    cublasLtMatmulHeuristicResult_t best{};
    int found = 0;
    check_blas(cublas().cublasLtMatmulAlgoGetHeuristic(handle_, &operation, &right_layout, &left_layout, &output_layout,
                                                       &output_layout, &preference, 1, &best, &found));
    if (found == 0) throw Error("cuBLASLt has no {} x {} x {} product", output.rows, output.cols, depth);
    chosen = algorithms_.emplace(shape, best.algo).first;
  }

  const float alpha = op.scale;
  const float beta = op.accumulate ? 1 : 0;
  check_blas(cublas().cublasLtMatmul(handle_, &operation, &alpha, right.data, &right_layout, left.data, &left_layout,
                                     &beta, output.data, &output_layout, output.data, &output_layout, &chosen->second,
                                     workspace_.get(), kWorkspaceBytes, queue.stream));
}

}  // namespace partita::cuda
