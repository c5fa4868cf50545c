#include "runtime/data/id_rows.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <set>

#include "core/error.h"
#include "runtime/data/decoder_inputs.h"
#include "runtime/data/row_kinds.h"

namespace partita {
namespace {

class IdReader {
 public:
  IdReader(const Settings& row, const IdRules& rules) : row_(row), rules_(rules), spec_(rules.spec) {}

  IdRow read() {
    const Values ids = take("input_ids", 0, spec_.vocabulary - 1).value();
    const Values shown = padding_mask("attention_mask", "input_ids", ids.size());
    IdRow result{.ids = without_padding(ids, shown), .keys = {"input_ids"}};
    const std::optional<Values> labels = read_labels(result.keys);
    if (spec_.encoder) {
      if (!labels && rules_.has_loss) throw InputError("{} has input_ids but no labels", row_.origin());
      check_decoder_inputs(labels.value_or(Values(1)));
      if (labels) {
        const Values mask = padding_mask("decoder_attention_mask", "labels", labels->size());
        result.labels = without_padding(*labels, mask);
        result.weights = read_weights(mask);
      }
    } else if (labels && labels->size() != ids.size()) {
      throw InputError("{}: labels has {} entries, but a decoder-only model needs one for each of the {} input_ids",
                       row_.origin(), labels->size(), ids.size());
    } else if (labels) {
      // As in TRL, masks only stand in for labels.
      taken_.insert(kLabelMasks.begin(), kLabelMasks.end());
      result.labels = without_padding(*labels, shown);
    } else if (const std::optional<Values> masked = labels_from_masks(ids, result.keys)) {
      result.labels = without_padding(*masked, shown);
    }
    if (!spec_.encoder) result.weights = read_weights(shown);
    check_positions(shown, result.ids.size());
    check_token_types();
    for (const auto& item : row_.values().items()) {
      if (!taken_.contains(item.key())) refuse_unapplied_key(row_, item.key(), rules_.has_loss);
    }
    return result;
  }

 private:
  using Values = std::vector<int64_t>;
  static constexpr std::array kLabelMasks{"completion_mask", "assistant_masks"};

  std::optional<Values> take(const char* key, int64_t least, int64_t most = Settings::kLargest) {
    taken_.insert(key);
    return row_.integers(key, least, most);
  }

  // One value for each of the `size` in the column `of`.
  std::optional<Values> take_beside(const char* key, const char* of, size_t size, int64_t most) {
    std::optional<Values> values = take(key, 0, most);
    if (values && values->size() != size) {
      throw InputError("{}: {} has {} entries, but {} has {}", row_.origin(), key, values->size(), of, size);
    }
    return values;
  }

  // A hidden token between others would keep its position under transformers.
  Values padding_mask(const char* key, const char* of, size_t size) {
    Values mask = take_beside(key, of, size, 1).value_or(Values(size, 1));
    const auto end = std::find(std::ranges::find(mask, 1), mask.end(), 0);
    if (std::find(end, mask.end(), 1) != mask.end()) {
      row_.refuse(key, "it may hide only padding at either end; remove the hidden tokens, or give them labels of -100");
    }
    return mask;
  }

  static TokenIds without_padding(const Values& values, const Values& mask) {
    const auto first = values.begin() + (std::ranges::find(mask, 1) - mask.begin());
    return {first, first + std::ranges::count(mask, 1)};
  }

  // `shown` is the labels' mask of padding.
  std::vector<float> read_weights(const Values& shown) {
    constexpr const char* kKey = "token_weights";
    if (!rules_.takes_weights || !row_.has(kKey)) return {};
    taken_.insert(kKey);
    const std::vector<Settings> items = row_[kKey].items();
    if (items.size() != shown.size()) {
      throw InputError("{}: {} has {} entries, but it needs one for each of the {} labels, even those of -100",
                       row_.origin(), kKey, items.size(), shown.size());
    }
    std::vector<float> weights;
    for (size_t i = 0; i < items.size(); ++i) {
      const auto weight = static_cast<float>(items[i].number());
      if (!std::isfinite(weight)) items[i].refuse("it must be a finite number");
      if (shown[i] == 1) weights.push_back(weight);
    }
    return weights;
  }

  // transformers' collators take the other two names for "labels". A lone number there is a class, and no token.
  std::optional<Values> read_labels(std::vector<std::string>& keys) {
    std::optional<Values> labels;
    for (const char* key : {"labels", "label_ids", "label"}) {
      if (!row_.has(key) || (key != std::string_view("labels") && !plain_value(*row_.find(key)).is_array())) continue;
      Values own = take(key, kIgnoredLabel, spec_.vocabulary - 1).value();
      if (std::ranges::any_of(own, [](int64_t id) { return id < 0 && id != kIgnoredLabel; })) {
        row_.refuse(key, "the only negative label is -100");
      }
      if (labels && own != *labels) row_.refuse(key, fmt::format("the row also has other {}; keep one", keys.back()));
      labels = std::move(own);
      keys.emplace_back(key);
    }
    return labels;
  }

  // None if there is no mask.
  std::optional<Values> labels_from_masks(const Values& ids, std::vector<std::string>& keys) {
    std::optional<Values> labels;
    for (const char* key : kLabelMasks) {
      const std::optional<Values> mask = take_beside(key, "input_ids", ids.size(), 1);
      if (!mask || (key == kLabelMasks.front() && !rules_.completion_only)) continue;
      if (!labels) labels = ids;
      for (size_t i = 0; i < ids.size(); ++i) {
        if ((*mask)[i] == 0) (*labels)[i] = kIgnoredLabel;
      }
      keys.emplace_back(key);
    }
    return labels;
  }

  void check_decoder_inputs(Values labels) {
    labels = decoder_inputs(std::move(labels), spec_);
    if (take("decoder_input_ids", 0).value_or(labels) == labels) return;
    row_.refuse("decoder_input_ids", "the decoder's inputs are always its start token and then the labels; remove it");
  }

  void check_positions(const Values& shown, size_t length) {
    constexpr const char* kExpectation = "a row is one sequence, from position 0; give each sequence a row of its own";
    if (const auto positions = take_beside("position_ids", "input_ids", shown.size(), kLongestRow)) {
      TokenIds usual(length);
      std::iota(usual.begin(), usual.end(), 0);
      if (without_padding(*positions, shown) != usual) row_.refuse("position_ids", kExpectation);
    }
    if (const auto lengths = take("seq_lengths", 0); lengths && *lengths != Values{static_cast<int64_t>(length)}) {
      row_.refuse("seq_lengths", kExpectation);
    }
  }

  void check_token_types() {
    const std::optional<Values> types = take("token_type_ids", 0);
    if (!types || (!spec_.embeds_token_types && std::ranges::count(*types, 0) == std::ssize(*types))) return;
    row_.refuse("token_type_ids", "tokens have no types here; remove that column");
  }

  const Settings& row_;
  const IdRules& rules_;
  const ModelSpec& spec_;
  std::set<std::string_view> taken_;
};

}  // namespace

IdRow read_id_row(const Settings& row, const IdRules& rules) {
  refuse_images(row);
  refuse_template_options(row);
  return IdReader(row, rules).read();
}

}  // namespace partita
