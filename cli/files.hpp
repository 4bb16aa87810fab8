// Reads what the user names, which may be junk of any length.
#pragma once

#include <algorithm>
#include <array>
#include <istream>
#include <string>

namespace sailfin::cli {

/// The library's limit.
inline constexpr std::size_t most_graph_bytes = std::size_t{256} << 20U;

/// Appends to `text` until the stream ends, or until that is longer than `most`.
inline void read_beyond(std::size_t most, std::istream& stream, std::string& text) {
  std::array<char, 1 << 16> block{};
  while (stream && text.size() <= most) {
    stream.read(block.data(),
                static_cast<std::streamsize>(std::min(block.size(), most + 1 - text.size())));
    text.append(block.data(), static_cast<std::size_t>(stream.gcount()));
  }
}

}  // namespace sailfin::cli
