#include "api/descriptor.hpp"

namespace sailfin::impl {
namespace {

std::string attribute_name(sailfin_attribute id) {
  static constexpr std::pair<sailfin_attribute, const char*> names[] = {
#include "attribute_names.inc"
  };
  for (const auto& [known, name] : names) {
    if (known == id) return name;
  }
  return text("attribute {}", id);
}

}  // namespace

void Descriptor::Setting::expect_at_most(std::size_t most, std::string_view name) const {
  if (static_cast<std::size_t>(count) > most)
    reject("{} has {} {}; the limit is {}", name, count, type == SAILFIN_TEXT ? "bytes" : "values",
           most);
}

std::vector<int64_t> Descriptor::Setting::uids(std::string_view name) const {
  expect_value_type(name, type, SAILFIN_INT64);
  expect_at_most(max_tensors, name);
  const auto* first = static_cast<const int64_t*>(values);
  return {first, first + count};
}

std::vector<Link> Descriptor::Setting::links(std::string_view name) const {
  expect_value_type(name, type, SAILFIN_DESCRIPTOR);
  expect_at_most(max_operations, name);
  std::vector<Link> result;
  for (const sailfin_descriptor_s* given :
       std::span{static_cast<const sailfin_descriptor*>(values), static_cast<std::size_t>(count)}) {
    if (given == nullptr) reject("{} is a null descriptor", name);
    result.push_back(given->target);
  }
  return result;
}

Link Descriptor::Setting::link(std::string_view name) const {
  if (count != 1) reject("{} takes one descriptor, not {}", name, count);
  return links(name).front();
}

void Descriptor::set(const Setting& setting) {
  if (finalized_) reject("{} cannot be set after finalize", attribute_name(setting.id));
  if (setting.count < 0) reject("count is {}; it must not be negative", setting.count);
  if (setting.count > 0 && setting.values == nullptr) reject("values is null");
  if (const AttributeSpec* spec = attributes_.spec(setting.id)) {
    attributes_.set(*spec, setting.type, setting.count, setting.values);
  } else {
    set_other(setting);
  }
}

void Descriptor::set_other(const Setting& setting) {
  reject("{} is not one that it lets be set", attribute_name(setting.id));
}

void Descriptor::finalize() {
  if (finalized_) return;
  freeze();
  finalized_ = true;
}

Reply Descriptor::get(sailfin_attribute id, sailfin_value_type type) const {
  if (!finalized_)
    fail(Status::not_initialized, "{} cannot be read before finalize", attribute_name(id));
  Reply reply = report(id);
  if (const auto actual = static_cast<sailfin_value_type>(reply.index()); actual != type) {
    expect_value_type(attribute_name(id), type, actual);
  }
  return reply;
}

Reply Descriptor::report(sailfin_attribute id) const {
  const AttributeSpec* spec = attributes_.spec(id);
  if (spec == nullptr) reject("it has no {}", attribute_name(id));
  if (spec->form == ValueForm::text) return std::string{attributes_.string(id)};
  if (spec->form == ValueForm::real) {
    const auto value = attributes_.real(id);
    return value ? std::vector{*value} : std::vector<double>{};
  }
  if (spec->form == ValueForm::reals) {
    const std::span<const double> values = attributes_.reals(id);
    return std::vector<double>(values.begin(), values.end());
  }
  const Dims* values = attributes_.dims(id);
  return dims_reply(values != nullptr ? *values : Dims{});
}

}  // namespace sailfin::impl
