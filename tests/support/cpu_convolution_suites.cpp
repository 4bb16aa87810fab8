#include <gmock/gmock.h>

#include "support/convolution_laws.hpp"
#include "support/convolution_suites.hpp"

namespace sailfin::testing {
namespace {

/// The CPU's family that is, or has, that path.
PlanOptions family_with(const std::string& path, ConvDirection direction) {
  if (path.empty() || path.starts_with("conv_")) return {.kernel = path};
  return {.kernel = direction == ConvDirection::wgrad ? "conv_weights" : "conv<"};
}

/// `conv_channels` has a dgrad only for groups of one channel.
bool suits_channels(const ConvolutionCase& problem) {
  return problem.x.extents[1] > 1 &&
         (problem.direction == ConvDirection::fprop || problem.w.extents[1] == 1);
}

/// Some must take the path. Packed weights and planted values must change no bit either.
Source taking(const std::string& path, const ConvolutionKnobs& knobs) {
  return [=](Random& random, const Run& run, const Handle& planner) {
    Cases cases;
    int taken = 0;
    for (int i = 0; i < 3 * run.count; ++i) {
      const auto direction = static_cast<ConvDirection>(i % (path == "conv_channels" ? 2 : 3));
      ConvolutionCase problem = random_convolution_case(random, direction, knobs);
      while (path == "conv_channels" && !suits_channels(problem))
        problem = random_convolution_case(random, direction, knobs);
      problem.packed_weights =
          problem.direction != ConvDirection::wgrad && between(random, 0, 2) == 0;
      const PlanOptions options = family_with(path, problem.direction);
      const auto kernels = plan_convolution(planner, problem, options).kernels();
      taken += !kernels.empty() && kernels.back().name.find(path) != std::string::npos ? 1 : 0;
      cases.push_back(case_of(problem, options));
      problem.exact = false;
      if (i % 2 == 1) problem.planted = Planted::images;
      cases.back().results = [problem, options](const Handle& on) {
        SCOPED_TRACE(describe(problem));
        const std::vector<double> results = convolution_results(on, problem, options);
        ConvolutionCase plain = problem;
        if (std::exchange(plain.packed_weights, false))
          expect_identical(convolution_results(on, plain, options), results);
        return results;
      };
    }
    // A vector of one lane has nothing to merge.
    EXPECT_TRUE(taken > 0 || path.empty() || planner.architecture() == "portable");
    return cases;
  };
}

const std::vector<DType> mostly_f32{DType::f32, DType::f32,  DType::f32,
                                    DType::f16, DType::bf16, DType::f64};

Cases adjoint_on_the_cpu(Random& random, const Run& run, const Handle&) {
  Cases cases;
  for (int i = 0; i < run.count; ++i) {
    const ConvolutionCase problem =
        random_convolution_case(random, ConvDirection::fprop, {.types = {DType::f32}});
    cases.push_back({[=](const Handle& on) { expect_adjoint(on, problem); }});
  }
  return cases;
}

}  // namespace

Suites convolution_on_the_cpu() {
  const auto suite = [](const std::string& name, const char* path, int count,
                        ConvolutionKnobs knobs) {
    if (knobs.types == ConvolutionKnobs{}.types) knobs.types = mostly_f32;
    return Suite{name, taking(path, knobs), {{on::cpu, count}}};
  };
  const auto small_groups = [&](std::int64_t width) {
    // AVX2's vectors have no room for two groups of 8, nor NEON's for two of 4.
    return suite("GroupsOf" + std::to_string(width), width == 2 ? "small_groups" : "<", 8,
                 {.groups = {2, 7, 16, 41}, .group_channels = {width}, .group_filters = {width}});
  };
  Suites suites{
      {"Convolution", taking("", {}), {{on::cpu, 30}, {on::fuzzer}}},
      suite("RegisterTiles", "<", 60, {}),
      {"Adjoint", adjoint_on_the_cpu, {{on::cpu, 20}}},
      suite("Dense", "dense", 8,
            {.groups = {1, 1, 2},
             .group_channels = {16, 40, 150},
             .group_filters = {16, 48, 70, 144},
             .windows = {1, 2, 3, 3},
             .positions = 100}),
      suite("WindowsMostlyInPadding", "dense", 8,
            {.types = {DType::f32},
             .batches = {2, 5},
             .groups = {1},
             .group_channels = {32, 40},
             .group_filters = {32, 40},
             .windows = {2, 3, 3},
             .strides = {1, 1, 1, 2},
             .dilations = {2, 3, 6},
             .positions = 300}),
      suite("OneTap", "pointwise", 8,
            {.groups = {1},
             .group_channels = {9, 64, 600},
             .group_filters = {9, 64, 600},
             .windows = {1},
             .strides = {1, 1, 1, 2}}),
      suite("Stems", "stem", 10,
            {.groups = {1},
             .group_channels = {1, 3, 3, 8},
             .group_filters = {5, 32},
             .windows = {3, 4, 7},
             .dilations = {1},
             .positions = 2500}),
      suite("Patches", "stem", 6,
            {.axes = {1, 2, 2},
             .batches = {2},
             .groups = {1},
             .group_channels = {1, 3},
             .group_filters = {24, 150},
             .windows = {14, 16},
             .strides = {14, 16},
             .dilations = {1},
             .positions = 3000}),
      suite("NarrowGroups", "narrow_groups", 15,
            {.groups = {2, 7, 16},
             .group_channels = {1, 2, 3, 4, 12},
             .group_filters = {1, 2, 3, 4}}),
      small_groups(2),
      small_groups(4),
      small_groups(8),
      suite("FewColumns", "few_columns", 15,
            {.groups = {1},
             .group_channels = {1, 3, 20},
             .group_filters = {1, 3, 200},
             .windows = {2, 3, 4, 7},
             .strides = {1, 2, 4},
             .dilations = {1},
             .positions = 900}),
      suite("Depthwise", "depthwise", 12,
            {.groups = {3, 16, 50, 112},
             .group_channels = {1},
             .group_filters = {1},
             .windows = {1, 3, 3, 5},
             .positions = 600}),
      suite("DepthwiseWindowsThatSlide", "depthwise", 12,
            {.groups = {3, 16, 48, 70},
             .group_channels = {1},
             .group_filters = {1},
             .windows = {3, 3, 4, 5, 7, 9},
             .strides = {1, 1, 2},
             .dilations = {1},
             .positions = 1500}),
      suite("ChannelMultipliers", "depthwise", 15,
            {.groups = {2, 7, 24},
             .group_channels = {1},
             .group_filters = {2, 3, 5, 8, 21},
             .windows = {2, 3, 3},
             .strides = {1, 1, 2},
             .positions = 300}),
  };
  const std::vector<std::pair<std::string, const char*>> families{{"Rows", "conv_rows"},
                                                                  {"Windows", "conv_windows"}};
  const ConvolutionKnobs many_tasks{.types = {DType::f32},
                                    .batches = {3},
                                    .groups = {1, 16},
                                    .group_channels = {1, 3},
                                    .group_filters = {1, 2},
                                    .windows = {1, 3},
                                    .positions = 10000};
  const ConvolutionKnobs long_windows{.axes = {1},
                                      .groups = {1, 1, 2},
                                      .group_channels = {1, 1, 3},
                                      .group_filters = {1, 2, 13},
                                      .windows = {40, 300, 1100},
                                      .strides = {1, 3, 37, 256},
                                      .dilations = {1, 1, 2},
                                      .positions = 3000};
  const ConvolutionKnobs large_windows{.axes = {2},
                                       .batches = {1, 2},
                                       .groups = {1, 3},
                                       .group_channels = {1, 1, 2},
                                       .group_filters = {1, 2},
                                       .windows = {1, 11, 36},
                                       .strides = {1, 4, 16},
                                       .dilations = {1, 1, 3},
                                       .positions = 3000};
  const ConvolutionKnobs wide{.groups = {1, 2},
                              .group_channels = {1, 40, 230},
                              .group_filters = {1, 40, 230},
                              .windows = {1, 2, 3},
                              .positions = 40};
  suites.push_back(suite("RowsUnderTallWindows", "conv_rows", 8,
                         {.axes = {2},
                          .batches = {1, 2, 9},
                          .groups = {1, 3},
                          .group_channels = {1},
                          .group_filters = {1, 2},
                          .windows = {9, 17, 31},
                          .strides = {1, 1, 1, 2},
                          .dilations = {1, 1, 2},
                          .positions = 200}));
  for (const auto& [name, family] : families) {
    suites.push_back(suite(name + "ReadInPlace", family, 10,
                           {.types = {DType::f32, DType::f64},
                            .groups = {1, 1, 2},
                            .group_channels = {1, 16, 32},
                            .group_filters = {1, 3},
                            .windows = {1, 1, 2, 3},
                            .strides = {1, 1, 1, 1, 2},
                            .positions = 900,
                            .plain_geometry = true}));
  }
  suites.push_back(suite("Channels", "conv_channels", 15,
                         {.layouts = {Layout::channels_last},
                          .groups = {2, 7, 16, 19, 150},
                          .group_channels = {1},
                          .group_filters = {1},
                          .windows = {1, 2, 3, 4, 18},
                          .positions = 700}));
  suites.push_back(suite("ChannelsOfLargeWindows", "conv_channels", 8,
                         {.layouts = {Layout::channels_last},
                          .axes = {2},
                          .batches = {1, 2},
                          .groups = {2, 3, 19, 40},
                          .group_channels = {1},
                          .group_filters = {1},
                          .windows = {9, 14},
                          .strides = {1, 1, 5},
                          .dilations = {1},
                          .positions = 250}));
  suites.push_back(suite("ChannelsOfWindowsThatSlide", "conv_channels", 8,
                         {.layouts = {Layout::channels_last},
                          .axes = {2},
                          .batches = {1, 2},
                          .groups = {9, 16, 35},
                          .group_channels = {1},
                          .group_filters = {1},
                          .windows = {8, 9, 13},
                          .strides = {1},
                          .dilations = {1, 1, 1, 1, 1, 2},
                          .positions = 300}));
  suites.push_back(suite("ChannelsOfFewFilters", "conv_channels", 15,
                         {.layouts = {Layout::channels_last},
                          .axes = {1, 2},
                          .groups = {1, 3, 19, 140},
                          .group_channels = {1, 1, 4, 21},
                          .group_filters = {1, 2, 3, 8},
                          .windows = {1, 2, 2, 5},
                          .positions = 100}));
  suites.push_back(suite("RowsThatAreTransposed", "conv_rows", 12,
                         {.types = {DType::f32, DType::f32, DType::f64},
                          .axes = {1, 2},
                          .groups = {1, 1, 2},
                          .group_channels = {1, 2, 3, 4, 7, 18},
                          .group_filters = {1, 2, 3, 4, 7, 18},
                          .windows = {1, 2, 5},
                          .strides = {1, 1, 2, 3, 4, 7},
                          .positions = 2500}));
  suites.push_back(suite("ColumnsThatEndWithinAVector", "<", 10,
                         {.types = {DType::f32, DType::f32, DType::f64},
                          .layouts = {Layout::channels_last},
                          .groups = {1, 1, 3},
                          .group_channels = {2, 19, 75},
                          .group_filters = {2, 19, 75, 141},
                          .windows = {1, 1, 2},
                          .positions = 60}));
  // Tiles read beyond a pixel's channels, in every box but the last.
  suites.push_back(suite("FewChannelsInManyBoxes", "<", 8,
                         {.types = {DType::f32, DType::f32, DType::f64},
                          .layouts = {Layout::channels_last},
                          .groups = {1, 1, 5},
                          .group_channels = {1, 2, 7, 11},
                          .group_filters = {1, 3, 7, 18},
                          .windows = {1, 1, 2},
                          .strides = {1, 1, 3},
                          .positions = 2000}));
  // One filter's terms fill several blocks, or one channel's filters several tasks.
  for (const auto& [name, channels, filters] :
       {std::tuple{"Channels", Dims{37, 300, 1100}, Dims{5, 19, 40}},
        std::tuple{"Filters", Dims{3, 16, 45}, Dims{70, 150}}}) {
    suites.push_back(suite(std::string{"WindowsOfFewPixelsAndMany"} + name, "conv_windows", 15,
                           {.axes = {1, 1, 2},
                            .batches = {1, 1, 2, 3, 5, 7, 11},
                            .groups = {1, 1, 2},
                            .group_channels = channels,
                            .group_filters = filters,
                            .windows = {1, 1, 2, 3},
                            .positions = 2}));
  }
  suites.push_back(suite("ManyTasks", "<", 4, many_tasks));
  for (const auto& [name, family] : families) {
    suites.push_back(suite(name, family, 40, {}));
    suites.push_back(suite(name + "InManyTasks", family, 3, many_tasks));
    suites.push_back(suite(name + "OfLongWindows", family, 5, long_windows));
    suites.push_back(suite(name + "OfLargeWindows", family, 5, large_windows));
    suites.push_back(suite(name + "OfManyChannels", family, 5, wide));
  }
  return suites;
}

}  // namespace sailfin::testing
