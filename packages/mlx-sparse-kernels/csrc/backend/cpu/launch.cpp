#include "backend/cpu/launch.h"

#include "backend/cpu/structure/patterns.h"
#include "mlx/backend/cpu/encoder.h"

namespace sparse::cpu {
namespace {

// Stands for empty memory. Kernels compute its addresses too, which is undefined from null.
alignas(kCacheLine) char no_bytes;

std::shared_ptr<const RowReuse> summarize_reuse(const array& indptr, const array& indices) {
  const int32_t rows = indptr.size() - 1;
  const auto reuse = std::make_shared<std::vector<RowReuse>>(rows);
  const Compressed pattern{data_of<int32_t>(indptr), data_of<int32_t>(indices), nullptr, rows};
  if (!find_row_reuse(pattern, reuse->data())) return nullptr;
  return {reuse, reuse->data()};
}

// MLX schedules many tasks ahead of the one that runs. Those of one stream run in turn, so they
// share their scratch, which is freed with the last of them.
std::shared_ptr<AlignedMemory> shared_scratch(const Call& call, size_t index, double bytes) {
  thread_local std::map<std::pair<int, size_t>, std::weak_ptr<AlignedMemory>> in_use;
  std::weak_ptr<AlignedMemory>& latest = in_use[{call.stream.index, index}];
  auto memory = latest.lock();
  if (!memory || memory->size < bytes) {
    latest = memory = std::make_shared<AlignedMemory>(call.name(), bytes);
  }
  return memory;
}

}  // namespace

ValueType value_type(mx::Dtype dtype) {
  if (dtype == mx::float16) return ValueType::float16;
  if (dtype == mx::bfloat16) return ValueType::bfloat16;
  if (dtype == mx::float64) return ValueType::float64;
  return dtype == mx::complex64 ? ValueType::complex64 : ValueType::float32;
}

Entries entries_of(const Storage& storage, const array& outer, const array& inner) {
  const auto [compressed, rows, columns, size] = storage;
  const int32_t *first = data_of<int32_t>(outer), *second = data_of<int32_t>(inner);
  return {compressed ? first : nullptr, compressed ? nullptr : first, second, rows, columns, size};
}

Launch::Launch(const Evaluation& evaluation) : call(evaluation) {
  std::ranges::for_each(call.outputs, allocate_output);
}

Operand Launch::operand(int index, int contiguous_axes) {
  if (!call.operands[index]) return {};
  const array& a = call[index];
  const int core_rank = call.operation->signature.rule(index).core_rank;
  Operand source{
      a.size() == 0 ? &no_bytes : a.data<char>(),
      static_cast<int>(a.itemsize()),
      {a.shape().begin(), a.shape().end()},
      {a.strides().begin(), a.strides().end()},
      core_rank == kUnbatched ? static_cast<int>(a.ndim()) : core_rank};
  if (a.size() == 0 || source.is_contiguous(contiguous_axes)) return source;
  preparations_.push_back(source.make_contiguous(contiguous_axes, *this));
  return source;
}

Result Launch::result(int operand) const {
  const ValueType type = value_type(call[operand].dtype());
  return {kernels(type), batch(), output<char>(), type};
}

Entries Launch::entries(int pattern) const {
  const PatternArrays& in = call.indices[pattern];
  return entries_of(in.view.storage(), in.outer, in.inner);
}

Compressed Launch::rows(int pattern) const {
  const PatternArrays& in = call.indices[pattern];
  return {
      data_of<int32_t>(in.outer),
      data_of<int32_t>(in.inner),
      in.order ? data_of<int32_t>(*in.order) : nullptr,
      in.view.rows(),
      in.view.columns(),
      in.view.size()};
}

Compressed Launch::rows_with_reuse(int pattern) {
  Compressed result = rows(pattern);
  // Shorter rows, as in a plan that moves values, have nothing to share.
  if (result.size < 2 * int64_t{result.rows}) return result;
  const auto reuse = call.indices[pattern].view.summary(summarize_reuse);
  kept_.push_back(reuse);
  result.reuse = reuse.get();
  return result;
}

Pieces Launch::take_pieces(double bytes, int64_t count) {
  if (bytes * count == 0) return {&no_bytes, 0};
  // Two lines, as processors fetch them in pairs.
  const double stride = std::ceil(bytes / (2 * kCacheLine)) * 2 * kCacheLine;
  const auto memory = shared_scratch(call, taken_++, stride * count);
  const Pieces pieces{memory->start(), static_cast<int64_t>(stride)};
  preparations_.push_back([=] {
    mark_usable(pieces.start, 0, memory->size);
    for (int64_t i = 0; i < count; ++i) mark_usable(pieces[i], bytes, pieces.stride);
  });
  return pieces;
}

void Launch::dispatch(Task task) {
  mx::cpu::get_command_encoder(call.stream)
      .dispatch(
          [steps = std::move(preparations_), kept = std::move(kept_), task = std::move(task)] {
            for (const Task& step : steps) step();
            task();
          });
}

}  // namespace sparse::cpu
