#include "runtime/data/loading.h"

#include "runtime/data/arranging.h"
#include "runtime/data/column_names.h"
#include "runtime/data/example_reading.h"
#include "runtime/data/id_cache.h"
#include "runtime/data/packing.h"

namespace partita {
namespace {

bool may_cut_blocks(const RowNeeds& needs) {
  return !needs.spec.encoder && needs.generation == nullptr && !needs.last_word && needs.kind == DataKind::plain;
}

// Reading the rows refuses a later one with a target.
bool holds_text_alone(const DataKeys& keys, const RowSource& source) {
  bool is_alone = false;
  const auto look = [&](const Settings& row) {
    if (row.has("input_ids") || keys.apply_chat_template.value() ||
        ChatRows(keys, source.form).read(row, /*has_loss=*/false))
      return;
    ColumnChooser chooser(keys, Languages(keys, /*tokenizer=*/nullptr), source.form, TargetRule::all_or_none,
                          /*trains=*/false);
    chooser.look_at(row);
    is_alone = !chooser.target();
  };
  source.read(1, /*verbatim=*/false, with_names(column_names(keys), look));
  return is_alone;
}

// A bad value is refused only by whatever uses it.
Json stated_value(const Key& key) {
  try {
    return key ? key.setting().value() : Json();
  } catch (const InputError&) {
    return "bad";
  }
}

// Of all but the rows themselves that shapes their examples.
Checksum checksum_of_settings(const DataKeys& keys, const RowNeeds& needs) {
  Json all{keys.method.name,
           needs.model_checksum,
           needs.spec.vocabulary,
           needs.end_token.value_or(-1),
           needs.targets,
           needs.last_word,
           needs.trains,
           needs.keeps_logits,
           needs.default_block_size.value_or(0),
           needs.kind,
           needs.takes_weights};
  for (const Key* key : keys.keys()) {
    if (!key->is_given() || key->has(kMayDiffer) || key == &keys.overwrite_cache || key == &keys.max_eval_samples)
      continue;
    all.push_back(Json::array({key->name(), stated_value(*key)}));
  }
  if (const auto& sft = needs.sft) {
    const Packing packing = sft->packing.value_or(Packing());
    all.push_back({sft->max_length.value_or(0), sft->keeps_end, packing.strategy, packing.length, packing.parts,
                   sft->shuffle_seed.has_value(), sft->shuffle_seed.value_or(0)});
  }
  if (const GenerationSettings* generation = needs.generation) {
    for (const Length& length : {generation->min_length, generation->max_length})
      all.push_back({length.tokens, length.counts_prompt, length.is_stated, generation->steps_for(0)});
  }
  Checksum sum;
  sum.add(Json::to_cbor(all));
  return sum;
}

class Loader {
 public:
  Loader(const DataKeys& keys, const RowSource& source, const RowNeeds& needs)
      : keys_(keys),
        source_(source),
        needs_(needs),
        most_((source.split ? row_limit(keys, *source.split).stated() : std::nullopt).value_or(Settings::kLargest)),
        may_join_(may_cut_blocks(needs) && source.split),  // rows that a call brings get a result each
        block_size_(may_join_ ? keys.block_size.stated_up_to(most_positions(needs.spec)) : std::nullopt),
        joins_(block_size_ || (may_join_ && needs.default_block_size && holds_text_alone(keys, source))) {}

  StoredDataset in_memory(ReadingTeam& team, const Checksum& settings = {}) const {
    return read(team, settings, [] { return std::make_unique<ExampleWriter>(); });
  }

  // The first rank of each host writes the cache. If one fails to, every rank reads again by itself.
  StoredDataset with_cache(ReadingTeam& team) const {
    constexpr int64_t kFewRows = 1000;
    const Checksum settings = checksum_of_settings(keys_, needs_);
    const std::optional<IdCache> cache = joins_ || most_ > kFewRows ? IdCache::of(source_, settings) : std::nullopt;
    if (!cache) return in_memory(team, settings);
    const auto on_all = [&](const char* step, bool holds) { return team.all(step + cache->identity(), holds); };
    StoredDataset data = blank();
    if (on_all("open", !keys_.overwrite_cache.value() && cache->open(data))) return data;

    const bool writes = team.placement().local_rank == 0;
    const std::optional<std::string> hindrance = writes ? cache->prepare() : std::nullopt;
    if (!on_all("prepare", !hindrance))
      return uncached(team, settings, hindrance.value_or("a host cannot write its cache"));
    try {
      const MakeWriter in_file = [&] { return std::make_unique<ExampleWriter>(cache->scratch_path()); };
      data = read(team, settings, writes ? in_file : MakeWriter());
      if (writes) cache->save(data);
    } catch (const InputError&) {
      throw;
    } catch (const Error& error) {
      team.leave();
      return uncached(team, settings, error.what());
    }
    on_all("save", true);
    return on_all("open", cache->open(data)) ? data : uncached(team, settings, "a rank cannot read the cache");
  }

 private:
  StoredDataset blank() const {
    StoredDataset data{
        {.has_loss = true, .has_references = true, .key = source_.key, .is_held_out = source_.is_held_out}};
    data.reading = {source_.split, source_.form, source_.is_named_dataset, needs_.trains, may_join_,
                    joins_,        needs_.sft};
    data.kind = needs_.kind;
    return data;
  }

  StoredDataset uncached(ReadingTeam& team, const Checksum& settings, const std::string& cause) const {
    StoredDataset data = in_memory(team, settings);
    data.remarks.push_back(fmt::format("the ids of {} are not kept for later runs ({}); PARTITA_CACHE names the folder",
                                       source_.key, cause));
    return data;
  }

  // Without `make_writer`, it only helps the others.
  StoredDataset read(ReadingTeam& team, const Checksum& settings, const MakeWriter& make_writer) const {
    StoredDataset data = blank();
    {
      const std::unique_ptr<ExampleWriter> writer = make_writer ? make_writer() : nullptr;
      read_examples(keys_, source_, needs_, joins_ ? Settings::kLargest : most_, joins_, team, settings, data,
                    writer.get());
      if (!writer) return data;
      data.examples = writer->finish();
    }
    if (joins_ && !block_size_)
      data.assumed_block_size =
          std::clamp<int64_t>(count_inputs(data.examples.shapes()), 2, needs_.default_block_size.value());
    if (joins_) cut_into_blocks(data, block_size_ ? *block_size_ : data.assumed_block_size.value(), most_, make_writer);
    // A script's steps would each have their own counts.
    if (data.cut_rows > 0 && needs_.targets && (source_.split || !needs_.trains)) {
      data.remarks.push_back(fmt::format("of the {} {} of {}, {} are cut to max_length, which is {}",
                                         data.examples.size(), needs_.kind == DataKind::pairs ? "answers" : "rows",
                                         data.key, data.cut_rows, needs_.sft.value().max_length.value()));
    }
    const bool is_trls = needs_.sft && source_.split && needs_.kind == DataKind::plain;
    const RowIndices order = is_trls ? prepare_as_trl(data, needs_.sft.value(), needs_.trains, make_writer)
                                     : first_rows(data.examples.size());
    finish_examples(data, order, needs_, source_.name, make_writer);
    return data;
  }

  const DataKeys& keys_;
  const RowSource& source_;
  const RowNeeds& needs_;
  int64_t most_;
  bool may_join_;
  std::optional<int64_t> block_size_;  // as the job states it
  bool joins_;
};

}  // namespace

StoredDataset load_dataset(const DataKeys& keys, const RowSource& source, const RowNeeds& needs, ReadingTeam* team) {
  const Loader loader(keys, source, needs);
  ReadingTeam alone;
  if (team == nullptr) return loader.in_memory(alone);
  try {
    return loader.with_cache(*team);
  } catch (const ReadingTeam::Ended&) {
    return loader.in_memory(*team);
  }
}

}  // namespace partita
