// What the host passes to pipeline_probe.cu.
#pragma once

namespace sf::probe {

constexpr int steps = 2;
constexpr int step_lines = 72;
constexpr int first_line = 3;  ///< Of the left operand, within the swizzle's period.
constexpr int columns = 24;
constexpr int shared_bytes = 1024 + (step_lines + 64) * 128;

struct Arguments {
  alignas(64) char lines[128];
  alignas(64) char result[128];
  float* sums;
};

}  // namespace sf::probe
