#include "text/tokenizer/sentencepiece.h"

#include "core/error.h"
#include "io/files.h"
#include "io/protobuf.h"
#include "text/unicode.h"

namespace partita {
namespace {

// Field numbers in sentencepiece_model.proto.
enum ModelField { kPiece = 1, kTrainerSpec = 2, kNormalizerSpec = 3 };
enum PieceField { kText = 1, kScore = 2, kKind = 3 };
enum TrainerField { kModelType = 3, kSpaceIsSuffix = 24, kByteFallback = 35 };
enum NormalizerField { kCharsmap = 2, kDummyPrefix = 3, kRemovesSpaces = 4, kEscapesSpaces = 5 };

std::vector<ProtobufField> fields_of(std::string_view message, const std::string& file) {
  auto fields = read_protobuf(message);
  if (!fields) throw InputError("{} is cut short or is not a SentencePiece model", file);
  return std::move(*fields);
}

SentencePieceModel::Piece read_piece(std::string_view message, const std::string& file) {
  SentencePieceModel::Piece piece;
  for (const ProtobufField& field : fields_of(message, file)) {
    if (field.number == kText) piece.text = field.bytes;
    if (field.number == kKind) piece.kind = static_cast<SentencePieceModel::Kind>(field.varint);
    if (field.number != kScore) continue;
    const std::optional<float> score = field.as_float();
    if (!score) throw InputError("{} is damaged: a score is not a float", file);
    piece.score = score.value();
  }
  if (find_invalid_utf8(piece.text) != std::string::npos) throw InputError("{} is damaged: a piece is not UTF-8", file);
  return piece;
}

using Algorithm = SentencePieceModel::Algorithm;

std::string_view name_of(Algorithm algorithm) {
  return algorithm == Algorithm::kUnigram ? "UNIGRAM" : algorithm == Algorithm::kBpe ? "BPE" : "WORD or CHAR";
}

}  // namespace

SentencePieceModel read_sentencepiece(const std::filesystem::path& path, std::optional<Algorithm> expected) {
  const std::string file = path.string();
  const std::string content = read_file(path);
  SentencePieceModel model;
  bool has_normalizer_spec = false;
  for (const ProtobufField& field : fields_of(content, file)) {
    if (field.number == kPiece) model.pieces.push_back(read_piece(field.bytes, file));
    if (field.number == kTrainerSpec) {
      for (const ProtobufField& option : fields_of(field.bytes, file)) {
        if (option.number == kModelType) model.algorithm = static_cast<Algorithm>(option.varint);
        if (option.number == kSpaceIsSuffix && option.varint != 0) model.marks_word_starts = false;
        if (option.number == kByteFallback) model.byte_fallback = option.varint != 0;
      }
    }
    if (field.number != kNormalizerSpec) continue;
    has_normalizer_spec = true;
    for (const ProtobufField& option : fields_of(field.bytes, file)) {
      if (option.number == kCharsmap) model.charsmap = option.bytes;
      if (option.number == kDummyPrefix) model.add_dummy_prefix = option.varint != 0;
      if (option.number == kRemovesSpaces) model.remove_extra_whitespaces = option.varint != 0;
      if (option.number == kEscapesSpaces && option.varint == 0) model.marks_word_starts = false;
    }
  }
  // It follows the pieces, so this catches a file cut between two of them.
  if (!has_normalizer_spec) throw InputError("{} is cut short: it has no normalizer_spec", file);
  const Algorithm algorithm = model.algorithm;
  if (expected ? algorithm != *expected : algorithm != Algorithm::kUnigram && algorithm != Algorithm::kBpe) {
    throw InputError("{}: model_type is {}, which is not supported (supported: {})", file, name_of(algorithm),
                     expected ? name_of(*expected) : "UNIGRAM, BPE");
  }
  return model;
}

}  // namespace partita
