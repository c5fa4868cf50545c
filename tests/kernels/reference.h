#pragma once

#include "tests/kernels/harness.h"

// Definitions in double precision that several tests share.
namespace partita {

Matrix operator+(Matrix left, const Matrix& right);
Matrix transposed(const Matrix& matrix);
Matrix column_sums(const Matrix& matrix);
// input * weight^T
Matrix product(const Matrix& input, const Matrix& weight);

double activated(Activation activation, double x);
Matrix activated(const Matrix& input, Activation activation, bool gated);
Matrix dropped(Matrix matrix, const Dropout& dropout, Device& device);

// At zero, by a central difference, so that no test repeats a kernel's calculus.
double slope_of(auto function) {
  constexpr double kStep = 0x1p-16;
  return (function(kStep) - function(-kStep)) / (2 * kStep);
}

// For one row: turns the output's `gradient` into the input's, and adds to the weight's.
void norm_backward(const Norm& norm, const double* input, const Matrix& weight, double* gradient,
                   double* weight_gradient);

}  // namespace partita
