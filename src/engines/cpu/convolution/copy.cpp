#include "engines/cpu/convolution/copy.hpp"

#include <algorithm>
#include <cstdlib>

namespace sailfin::impl::cpu {

Copy Copy::of(const Image& image, const Box& box, Range channels, const Four& buffer_steps,
              int64_t buffer_channel_step) {
  Copy copy{.offset = channels.begin * image.channel_step,
            .is_wide = image.type == wide_type(image.type)};
  for (std::size_t i = 0; i < box.size.size(); ++i) {
    copy.offset += box.begin[i] * image.steps[i];
    copy.axes[i] = {box.size[i], image.steps[i], buffer_steps[i]};
  }
  copy.axes.back() = {channels.end - channels.begin, image.channel_step, buffer_channel_step};
  return copy;
}

Copy Copy::in_loop_order() const {
  const auto is_inside = [](const Axis& a, const Axis& b) {
    return std::pair{std::abs(a.step), a.buffer_step} < std::pair{std::abs(b.step), b.buffer_step};
  };
  // The innermost first.
  std::array<Axis, 5> sorted{};
  std::size_t count = 0;
  for (const Axis& axis : axes) {
    if (axis.size <= 0) return nothing();
    if (axis.size == 1) continue;
    std::size_t at = count++;
    for (; at > 0 && is_inside(axis, sorted[at - 1]); --at) sorted[at] = sorted[at - 1];
    sorted[at] = axis;
  }
  Copy copy{offset, buffer_offset};
  Axis* const last = &copy.axes.back();
  Axis* outer = last;
  *last = sorted[0];
  for (std::size_t i = 1; i < count; ++i) {
    if (sorted[i].step == outer->size * outer->step &&
        sorted[i].buffer_step == outer->size * outer->buffer_step) {
      outer->size *= sorted[i].size;
    } else {
      *--outer = sorted[i];
    }
  }
  if (copy.moves_vectors()) return copy;
  constexpr int64_t long_enough = 8;
  Axis* best = last;
  for (Axis* axis = last; axis != outer && best->size < long_enough;) {
    if ((--axis)->size > best->size) best = axis;
  }
  std::rotate(best, best + 1, last + 1);
  return copy;
}

bool Copy::is_laid_out_alike(Range among) const {
  return std::all_of(axes.begin() + among.begin, axes.begin() + among.end, [](const Axis& axis) {
    return axis.size == 1 || axis.step == axis.buffer_step;
  });
}

void Copy::list_offsets(int64_t* buffer) const {
  for_each_run([buffer, first = offset, run = axes.back()](int64_t there, int64_t here) {
    for (int64_t i = 0; i < run.size; ++i)
      buffer[here + i * run.buffer_step] = there - first + i * run.step;
  });
}

std::optional<Transposition> Transposition::of(const Copy& copy, const Registers& registers) {
  const auto* const in_tensor = std::ranges::find(copy.axes, 1, &Copy::Axis::step);
  const auto* const in_buffer = std::ranges::find(copy.axes, 1, &Copy::Axis::buffer_step);
  if (in_tensor == copy.axes.end() || in_buffer == copy.axes.end() || in_tensor == in_buffer)
    return std::nullopt;
  Transposition t{{copy.offset, copy.buffer_offset},
                  false,
                  in_tensor->size,
                  in_tensor->buffer_step,
                  in_buffer->size,
                  in_buffer->step};
  const auto fits = [&] {
    return registers.lanes > 1 && t.pixels >= registers.lanes &&
           (t.planes * registers.element_bytes >= 16 || t.pitch == t.planes);
  };
  if (!fits()) t = {t.outer, true, t.pixels, t.pitch, t.planes, t.plane_step};
  if (!fits()) return std::nullopt;
  Copy::Axis* next = t.outer.axes.data();
  for (const Copy::Axis& axis : copy.axes) {
    if (&axis != in_tensor && &axis != in_buffer) *next++ = axis;
  }
  return t;
}

Work Copy::work(const Registers& registers) const {
  const Copy copy = in_loop_order();
  const int64_t line = ScratchLayout::line_bytes / registers.element_bytes;
  double loops = 1;
  double in_line = 1;  // Elements that it takes from each.
  for (const Axis& axis : copy.axes) {
    if (&axis != &copy.axes.back()) loops *= product(axis.size);
    const int64_t neighbours = line / std::max<int64_t>(std::abs(axis.step), 1);
    in_line *= product(std::max<int64_t>(std::min(axis.size, neighbours), 1));
  }
  const int64_t run = copy.axes.back().size;
  // The hardware does not fetch scattered lines ahead.
  const double scattering = 2 * in_line < product(line) ? 4 : 1;
  const double lines = product(loops, run, scattering) / std::min(in_line, product(line));
  if (const auto t = Transposition::of(copy, registers); t && is_wide) {
    const double outer = product(loops, run) / product(t->planes, t->pixels);
    const double each = t->planes < 4 ? product(1.5, t->planes)
                                      : product(round_up(t->planes, 4), registers.lanes + 4) / 5;
    // Parts of pixels stream from memory far more slowly than whole ones.
    const bool takes_parts = !t->tensor_has_planes && t->pitch > t->planes;
    const double parts = product(4, outer, t->pixels, std::min(t->pitch, t->planes + line));
    return {.vectors = product(outer, ceil_div(t->pixels, registers.lanes), each),
            .lines = takes_parts ? parts / product(line) : lines,
            .loops = 2 * outer,
            .setups = 2};
  }
  return {.vectors = copy.moves_vectors() ? product(loops, ceil_div(run, registers.lanes)) : 0,
          .elements = copy.moves_vectors() ? 0 : product(loops, run),
          .lines = lines,
          .loops = loops,
          .setups = 1};
}

}  // namespace sailfin::impl::cpu
