#include "io/decompression.h"

#include <zlib.h>
#include <zstd.h>

#include <array>
#include <span>

#include "core/error.h"

namespace partita {
namespace {

class Unpacker : public std::streambuf {
 public:
  Unpacker(std::unique_ptr<std::streambuf> packed, std::string name)
      : packed_(std::move(packed)), name_(std::move(name)) {}
  Unpacker(const Unpacker&) = delete;
  Unpacker& operator=(const Unpacker&) = delete;

 protected:
  struct Step {
    size_t taken = 0;
    size_t made = 0;
    bool ends_part = false;
  };

  [[noreturn]] void refuse(const char* cause) const { throw InputError("cannot unpack {}: {}", name_, cause); }

 private:
  virtual Step unpack(std::span<char> input, std::span<char> output) = 0;

  int underflow() override {
    while (true) {
      if (left_.empty()) left_ = std::span(input_).first(packed_->sgetn(input_.data(), std::ssize(input_)));
      if (left_.empty() && is_between_parts_) return EOF;
      const Step step = unpack(left_, output_);
      if (left_.empty() && step.made == 0 && !step.ends_part) refuse("it is cut short");
      left_ = left_.subspan(step.taken);
      is_between_parts_ = step.ends_part;
      setg(output_.data(), output_.data(), output_.data() + step.made);
      if (step.made > 0) return traits_type::to_int_type(output_[0]);
    }
  }

  std::unique_ptr<std::streambuf> packed_;
  std::string name_;
  std::array<char, 1 << 16> input_{};
  std::array<char, 1 << 16> output_{};
  std::span<char> left_;  // of the input
  bool is_between_parts_ = true;
};

class GzipUnpacker final : public Unpacker {
 public:
  GzipUnpacker(std::unique_ptr<std::streambuf> packed, std::string name)
      : Unpacker(std::move(packed), std::move(name)) {
    constexpr int kGzipHeader = 16;
    if (inflateInit2(&state_, kGzipHeader + MAX_WBITS) != Z_OK) throw std::bad_alloc();
  }
  ~GzipUnpacker() override { inflateEnd(&state_); }

 private:
  Step unpack(std::span<char> input, std::span<char> output) override {
    state_.next_in = reinterpret_cast<Bytef*>(input.data());
    state_.avail_in = input.size();
    state_.next_out = reinterpret_cast<Bytef*>(output.data());
    state_.avail_out = output.size();
    const int status = inflate(&state_, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR)
      refuse(state_.msg != nullptr ? state_.msg : zError(status));
    if (status == Z_STREAM_END) inflateReset(&state_);
    return {input.size() - state_.avail_in, output.size() - state_.avail_out, status == Z_STREAM_END};
  }

  z_stream state_{};
};

class ZstdUnpacker final : public Unpacker {
 public:
  ZstdUnpacker(std::unique_ptr<std::streambuf> packed, std::string name)
      : Unpacker(std::move(packed), std::move(name)) {
    ZSTD_DCtx_setParameter(state_.get(), ZSTD_d_windowLogMax, 31);  // as `zstd --long=31` writes
  }

 private:
  Step unpack(std::span<char> input, std::span<char> output) override {
    ZSTD_inBuffer from{input.data(), input.size(), 0};
    ZSTD_outBuffer to{output.data(), output.size(), 0};
    const size_t status = ZSTD_decompressStream(state_.get(), &to, &from);
    if (ZSTD_isError(status) != 0) refuse(ZSTD_getErrorName(status));
    return {from.pos, to.pos, status == 0};
  }

  std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> state_{ZSTD_createDCtx(), ZSTD_freeDCtx};
};

}  // namespace

std::unique_ptr<std::streambuf> unpack_gzip(std::unique_ptr<std::streambuf> packed, std::string name) {
  return std::make_unique<GzipUnpacker>(std::move(packed), std::move(name));
}

std::unique_ptr<std::streambuf> unpack_zstd(std::unique_ptr<std::streambuf> packed, std::string name) {
  return std::make_unique<ZstdUnpacker>(std::move(packed), std::move(name));
}

}  // namespace partita
