// The descriptors of cuDNN's graph API.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "runtime/cuda/cudnn.hpp"

namespace sailfin::impl::cudnn {

/// Keeps alive the descriptors that it refers to. Every call throws Error.
class Node {
 public:
  using Cudnn = cuda::Cudnn;
  using Attribute = Cudnn::Attribute;
  using Form = Cudnn::Form;

  explicit Node(Cudnn::Kind kind) {
    Cudnn::Descriptor raw = nullptr;
    api().must(api().create_node, kind, &raw);
    owned_ = {raw, [](void* each) { api().destroy_node(each); }};
  }

  template <class T>
  Node& set_all(Attribute id, Form form, std::span<const T> values) {
    api().must(api().set_attribute, get(), id, form, std::ssize(values),
               static_cast<const void*>(values.data()));
    return *this;
  }
  template <class T>
  Node& set(Attribute id, Form form, const T& value) {
    return set_all(id, form, std::span{&value, 1});
  }
  Node& set(Attribute id, std::span<const std::int64_t> values) {
    return set_all(id, Form::integer, values);
  }
  Node& set(Attribute id, std::int64_t value) { return set(id, Form::integer, value); }
  Node& set(Attribute id, const std::vector<Node>& nodes) {
    held_.insert(held_.end(), nodes.begin(), nodes.end());
    return set_all<void*>(id, Form::descriptor, addresses(nodes));
  }
  Node& set(Attribute id, const Node& node) { return set(id, std::vector<Node>(1, node)); }

  Node& finalize() {
    api().must(api().finalize_node, get());
    return *this;
  }

  template <class T>
  [[nodiscard]] std::vector<T> read(Attribute id, Form form, std::vector<T> room) const {
    std::int64_t count = 0;
    api().must(api().get_attribute, get(), id, form, std::ssize(room), &count,
               static_cast<void*>(room.data()));
    room.resize(std::min(room.size(), static_cast<std::size_t>(count)));
    return room;
  }
  [[nodiscard]] std::int64_t integer(Attribute id) const {
    return read<std::int64_t>(id, Form::integer, {0}).at(0);
  }

  /// cuDNN fills in descriptors that the caller has made.
  [[nodiscard]] std::vector<Node> nodes(Attribute id, Cudnn::Kind kind, std::size_t most) const {
    std::vector<Node> all;
    while (all.size() < most) all.emplace_back(kind).held_.push_back(*this);
    all.erase(all.begin() + std::ssize(read(id, Form::descriptor, addresses(all))), all.end());
    return all;
  }

  [[nodiscard]] Cudnn::Descriptor get() const { return owned_.get(); }

 private:
  static const Cudnn& api() { return cuda::cudnn(); }

  static std::vector<void*> addresses(const std::vector<Node>& nodes) {
    std::vector<void*> all;
    all.reserve(nodes.size());
    for (const Node& node : nodes) all.push_back(node.get());
    return all;
  }

  std::vector<Node> held_;
  std::shared_ptr<void> owned_;
};

}  // namespace sailfin::impl::cudnn
