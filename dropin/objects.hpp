// The handles and descriptors that a program holds. With the vendor's library they are its
// pointers, so that calls which sailfin does not know take them as they are.
#pragma once

#include <memory>
#include <typeinfo>

namespace sailfin::dropin {

/// What the program has for a T. It is only ever pointed to.
template <class T>
struct Id;

namespace detail {

void* add_object(void* id, std::shared_ptr<void> object, const std::type_info& type);
std::shared_ptr<void> find_object(const void* id, const std::type_info& type);
void remove_object(const void* id, const std::type_info& type);
/// One that the vendor's library may have made without us passes.
void check_alive(const void* id, const std::type_info& type);

}  // namespace detail

/// Keeps the object under the vendor's id, or under a new one if that is null.
template <class T>
Id<T>* keep(Id<T>* id, T object) {
  return static_cast<Id<T>*>(
      detail::add_object(id, std::make_shared<T>(std::move(object)), typeid(T)));
}

/// Refuses an id that is null, destroyed or of another kind.
template <class T>
std::shared_ptr<T> find(Id<T>* id) {
  return std::static_pointer_cast<T>(detail::find_object(id, typeid(T)));
}

}  // namespace sailfin::dropin
