// A queue of records that hold their own links, so that a free never needs memory to join it.
#pragma once

namespace lamina {

template <class T>
struct Link {
  T* older = nullptr;
  T* newer = nullptr;
};

// A record is in at most one list for each of its links.
template <class T, Link<T> T::*kLink>
class List {
 public:
  // For range-for. The record that it stands on must stay in the list.
  class Iterator {
   public:
    explicit Iterator(T* record) : record_(record) {}
    T& operator*() const { return *record_; }
    Iterator& operator++() {
      record_ = newer(record_);
      return *this;
    }
    bool operator==(const Iterator&) const = default;

   private:
    T* record_;
  };
  Iterator begin() const { return Iterator(oldest_); }
  Iterator end() const { return Iterator(nullptr); }

  bool empty() const { return oldest_ == nullptr; }
  T* oldest() const { return oldest_; }
  T* newest() const { return newest_; }
  static T* older(const T* record) { return (record->*kLink).older; }
  static T* newer(const T* record) { return (record->*kLink).newer; }

  void push(T* record) {
    record->*kLink = {newest_, nullptr};
    (newest_ != nullptr ? (newest_->*kLink).newer : oldest_) = record;
    newest_ = record;
  }

  void remove(T* record) {
    const Link<T> link = record->*kLink;
    (link.older != nullptr ? (link.older->*kLink).newer : oldest_) = link.newer;
    (link.newer != nullptr ? (link.newer->*kLink).older : newest_) = link.older;
  }

 private:
  T* oldest_ = nullptr;
  T* newest_ = nullptr;
};

}  // namespace lamina
