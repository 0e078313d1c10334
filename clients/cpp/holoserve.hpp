// A holoserve client in one header, for C++17 and cppzmq. docs/clients.md has the manual.
#pragma once

#include <algorithm>
#include <atomic>
#include <cmath>
#include <complex>
#include <cstdint>
#include <cstring>
#include <fstream>
#include <future>
#include <list>
#include <locale>
#include <memory>
#include <optional>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>
#include <zmq.hpp>

#ifdef _WIN32
#include <windows.h>  // after zmq.hpp, whose winsock2.h must come first
#else
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>
#endif

namespace holoserve {

struct Error : std::runtime_error {
  Error(std::string code, const std::string& message) : std::runtime_error(message), code(std::move(code)) {}
  std::string code;
};

struct Shape {
  std::size_t channels, rows, columns;
  std::size_t size() const { return channels * rows * columns; }
};

enum class Wait { accepted, presented, settled };

enum class Transport { shared_memory, socket };

struct Options {
  Wait wait = Wait::presented;
  std::optional<double> full_scale;
  bool smooth = false;                // full_scale = "smooth"
  std::optional<double> distance_mm;  // the rest are for pictures
  const float* depth = nullptr;       // one for each pixel
  bool depth_in_dioptres = false;
  bool bottom_up = false;
  bool steer = true;  // false leaves the rig's steering out of a phase
};

struct Receipt {
  long long frame;
  std::string state;
  std::optional<double> spread, efficiency;  // predicted for spots
};

struct Spot {
  double x_deg, y_deg;  // or with `camera_px`, a column and a row
  double power = 1;
  double focus_dioptres = 0;
};

struct SpotOptions {
  Wait wait = Wait::presented;
  std::optional<int> laser;  // which of three, from 0 for red
  bool camera_px = false;
  std::string pattern;  // for every spot, as JSON: {"name": "vortex", "charge": 2}
};

namespace detail {

// The text of a member of a JSON object, or nothing. The server writes no spaces between tokens.
inline std::string_view member(std::string_view json, std::string_view key) {
  const std::string label = "\"" + std::string(key) + "\":";
  std::size_t start = 0;
  int depth = 0;
  for (std::size_t at = 0; at < json.size(); ++at) {
    const char letter = json[at];
    if (depth == 1 && start && (letter == ',' || letter == '}')) return json.substr(start, at - start);
    if (letter == '"') {
      if (depth == 1 && !start && json.compare(at, label.size(), label) == 0) start = at + label.size();
      for (++at; at < json.size() && json[at] != '"'; ++at) at += json[at] == '\\';
    }
    depth += (letter == '{' || letter == '[') - (letter == '}' || letter == ']');
  }
  return {};
}

inline std::string text(std::string_view quoted) {
  std::string plain;
  for (std::size_t at = 1; at + 1 < quoted.size(); ++at) {
    const bool escaped = quoted[at] == '\\';
    at += escaped;
    plain += escaped && quoted[at] == 'n' ? '\n' : quoted[at];
  }
  return plain;
}

// The program's own locale might write a decimal comma.
inline std::string number(double value) {
  if (!std::isfinite(value)) throw Error("not_finite", "An option is NaN or infinite. Give a finite number.");
  std::ostringstream out;
  out.imbue(std::locale::classic());
  out.precision(17);
  out << value;
  return out.str();
}

inline std::optional<double> optional_number(std::string_view json) {
  std::istringstream in{std::string(json)};
  in.imbue(std::locale::classic());
  double value;
  return in >> value ? std::optional(value) : std::nullopt;
}

inline Shape shape(std::string_view list) {
  std::string numbers(list.substr(1));
  std::size_t lengths[3], used = 0;
  for (auto& length : lengths) {
    length = std::stoull(numbers, &used);
    numbers.erase(0, used + 1);
  }
  return {lengths[0], lengths[1], lengths[2]};
}

// A slot of the server's shared memory, mapped into this process: a nonce, then the payload.
class Slot {
 public:
  static constexpr std::size_t nonce_bytes = 64;

  Slot(std::string slot_name, std::size_t payload_bytes) : name(std::move(slot_name)), size(payload_bytes) {
    const std::string prefix = "holoserve-";
    if (name.rfind(prefix, 0) != 0 || name.find_first_not_of("0123456789abcdef", prefix.size()) != name.npos) return;
#ifdef _WIN32
    if (const HANDLE mapping = OpenFileMappingA(FILE_MAP_WRITE, FALSE, name.c_str())) {
      start_ = MapViewOfFile(mapping, FILE_MAP_WRITE, 0, 0, nonce_bytes + size);
      CloseHandle(mapping);
    }
#else
    const int file = ::open(("/dev/shm/" + name).c_str(), O_RDWR | O_CLOEXEC);
    if (file < 0) return;
    if (::lseek(file, 0, SEEK_END) >= static_cast<off_t>(nonce_bytes + size))  // or writing would raise SIGBUS
      start_ = ::mmap(nullptr, nonce_bytes + size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (start_ == MAP_FAILED) start_ = nullptr;
    ::close(file);
#endif
  }
  Slot(const Slot&) = delete;
  Slot& operator=(const Slot&) = delete;
  ~Slot() {
#ifdef _WIN32
    if (start_) UnmapViewOfFile(start_);
#else
    if (start_) ::munmap(start_, nonce_bytes + size);
#endif
  }

  // In hex, or empty if the slot could not be mapped.
  std::string nonce() const {
    std::string hex;
    for (std::size_t at = 0; start_ && at < nonce_bytes; ++at)
      for (const int shift : {4, 0}) hex += "0123456789abcdef"[bytes()[at] >> shift & 15];
    return hex;
  }

  // On several threads, since one core can't fill the memory bus.
  void fill(const std::vector<zmq::const_buffer>& parts) {
    std::vector<std::uint8_t*> targets{bytes() + nonce_bytes};
    for (const auto& part : parts) targets.push_back(targets.back() + part.size());
    std::atomic<std::size_t> next{0};
    const auto copy = [&] {
      for (std::size_t at; (at = next++) < parts.size();) std::memcpy(targets[at], parts[at].data(), parts[at].size());
    };
    const std::size_t workers = std::clamp(std::thread::hardware_concurrency() / 2, 2u, 8u);
    std::vector<std::future<void>> helpers;  // each waits for its thread as it ends
    while (helpers.size() + 1 < (std::min)(workers, parts.size() / 2))
      helpers.push_back(std::async(std::launch::async, copy));
    copy();
  }

  const std::string name;
  const std::size_t size;
  bool busy = false;  // whether the server may still be reading it

 private:
  std::uint8_t* bytes() const { return static_cast<std::uint8_t*>(start_); }

  void* start_ = nullptr;
};

}  // namespace detail

// Use it from one thread at a time. Arrays are dense, in C order, and free to change once a call returns.
class Client {
 public:
  // `key_file` is this client's, from `holoserve keys`, for a server that needs one.
  explicit Client(std::string address = "tcp://127.0.0.1:5555", int timeout_ms = 10000, const std::string& key_file = "")
      : address_(std::move(address)), timeout_ms_(timeout_ms) {
    if (key_file.empty()) return;
    std::ifstream file(key_file);
    for (std::string word; file >> word;) keys_ += word;
    for (const char* name : {"public", "secret", "server"})
      if (key(name).size() != 40) throw Error("bad_key", key_file + " is no client's key from `holoserve keys`.");
  }

  // By default, frames go through shared memory wherever the server's can be mapped.
  void use_shared_memory(bool wanted) { shared_memory_ = wanted; }
  // How the last frame travelled.
  Transport transport() const { return transport_; }

  // These three take (channel, row, column).
  Receipt show_field(const std::complex<float>* field, Shape shape, const Options& options = {}) {
    return show("field", "complex64", field, shape, options);
  }
  Receipt show_phase(const float* radians, Shape shape, const Options& options = {}) {
    return show("phase", "float32", radians, shape, options);
  }
  template <typename Level>  // uint8_t, or uint16_t on a 10-bit panel
  Receipt show_levels(const Level* levels, Shape shape, const Options& options = {}) {
    return show("levels", level_name(levels), levels, shape, options);
  }
  // sRGB with colour last: 1, 3 or 4 bytes a pixel.
  Receipt show_image(const std::uint8_t* pixels, Shape shape, const Options& options = {}) {
    return show("image", "uint8", pixels, shape, options);
  }

  // Each goes on from this client's last spot near it, so that it doesn't blink.
  Receipt show_spots(const std::vector<Spot>& spots, const SpotOptions& options = {}) {
    static_assert(sizeof(Spot) == 4 * sizeof(double));
    if (spots.empty()) throw Error("wrong_shape", "There are no spots. To show no light, call blank.");
    std::string members = R"("kind":"spots","dtype":"float64","wait":")" + wait_name(options.wait) +
                          R"(","shape":[)" + std::to_string(spots.size()) + ",4]";
    if (options.laser) members += R"(,"laser":)" + std::to_string(*options.laser);
    if (options.camera_px) members += R"(,"unit":"camera_px")";
    if (!options.pattern.empty()) members += R"(,"pattern":)" + options.pattern;
    transport_ = Transport::socket;
    return shown(exchange("show", members, {zmq::buffer(spots)}));
  }

  Receipt blank() { return receipt(request("blank")); }
  // Black, and every frame from anyone is refused until `resume`. Any thread may call it at any time.
  Receipt stop() const {
    Client apart(address_, timeout_ms_);
    apart.keys_ = keys_;
    return receipt(apart.request("stop"));
  }
  void resume() { request("resume"); }
  Shape shape() { return detail::shape(detail::member(request("status"), "shape")); }
  Shape field_shape() {
    return detail::shape(detail::member(detail::member(request("status"), "encoder"), "field_shape"));
  }
  // The bytes of the levels on the panel.
  std::vector<std::uint8_t> snapshot() {
    request("snapshot");
    return {array_.data<std::uint8_t>(), array_.data<std::uint8_t>() + array_.size()};
  }

  // Any operation of the protocol. `members` is JSON without its braces; the reply is JSON.
  std::string request(const std::string& op, const std::string& members = "") { return exchange(op, members, {}); }

 private:
  using Parts = std::vector<zmq::const_buffer>;
  static constexpr std::size_t part_bytes = 2 << 20;  // ZeroMQ is slow to allocate larger ones
  static constexpr std::size_t least_shared_bytes = 64 << 10;

  static const char* level_name(const std::uint8_t*) { return "uint8"; }
  static const char* level_name(const std::uint16_t*) { return "uint16"; }

  static std::string wait_name(Wait wait) {
    const char* names[] = {"accepted", "presented", "settled"};
    return names[static_cast<int>(wait)];
  }

  static Receipt receipt(const std::string& reply) {
    return {std::stoll(std::string(detail::member(reply, "frame"))), detail::text(detail::member(reply, "state")),
            detail::optional_number(detail::member(reply, "spread")),
            detail::optional_number(detail::member(reply, "efficiency"))};
  }

  // A refusal takes no slot, so only a frame's receipt changes which are busy.
  Receipt shown(const std::string& reply) {
    const auto busy = detail::member(reply, "busy_slots");
    for (auto& one : slots_) one.busy = busy.find(one.name) != busy.npos;
    return receipt(reply);
  }

  template <typename Value>
  Receipt show(const std::string& kind, const char* dtype, const Value* values, Shape shape, const Options& options) {
    const auto channels = std::to_string(shape.channels);
    const auto plane = std::to_string(shape.rows) + "," + std::to_string(shape.columns);
    std::string members = R"("kind":")" + kind + R"(","dtype":")" + dtype + R"(","wait":")" +
                          wait_name(options.wait) + R"(","shape":[)" +
                          (kind == "image" ? plane + "," + channels : channels + "," + plane) + "]";
    if (options.smooth && options.full_scale) throw Error("bad_request", "Give full_scale or smooth, not both.");
    if (options.smooth) members += R"(,"full_scale":"smooth")";
    if (options.full_scale) members += R"(,"full_scale":)" + detail::number(*options.full_scale);
    if (options.distance_mm) members += R"(,"distance_mm":)" + detail::number(*options.distance_mm);
    if (options.depth_in_dioptres) members += R"(,"depth_unit":"dioptres")";
    if (options.bottom_up) members += R"(,"bottom_up":true)";
    if (!options.steer) members += R"(,"steer":false)";
    Parts arrays{{values, shape.size() * sizeof(Value)}};
    if (options.depth) {
      members += R"(,"depth":true)";
      arrays.emplace_back(options.depth, shape.rows * shape.columns * sizeof(float));
    }
    Parts parts;
    for (auto rest : arrays)
      for (; rest.size(); rest += part_bytes) parts.emplace_back(rest.data(), (std::min)(rest.size(), part_bytes));
    try {
      return send_frame(members, parts);
    } catch (const Error& error) {
      if (error.code != "unknown_slot") throw;
    }
    slots_.clear();  // the server has restarted, or the connection was made anew
    request("release");
    return send_frame(members, parts);
  }

  Receipt send_frame(const std::string& members, const Parts& parts) {
    std::size_t bytes = 0;
    for (const auto& part : parts) bytes += part.size();
    detail::Slot* const slot = shared_memory_ && bytes >= least_shared_bytes ? free_slot(bytes) : nullptr;
    transport_ = slot ? Transport::shared_memory : Transport::socket;
    if (slot) slot->fill(parts);
    return shown(slot ? request("show", members + R"(,"slot":")" + slot->name + "\"")
                      : exchange("show", members, parts));
  }

  // A slot that the server is not reading, or null when this frame must travel in the message.
  detail::Slot* free_slot(std::size_t bytes) {
    while (!slots_.empty() && slots_.front().size < bytes) release(slots_.begin());  // the smallest come first
    for (auto& slot : slots_)
      if (!slot.busy) return &slot;
    if (!slots_.empty()) bytes = slots_.back().size;
    std::string lease;
    try {
      lease = request("lease", R"("nbytes":)" + std::to_string(bytes));
    } catch (const Error& error) {
      if (error.code == "pool_full") return nullptr;
      throw;
    }
    auto& slot = slots_.emplace_back(detail::text(detail::member(lease, "slot")), bytes);
    if (const auto nonce = slot.nonce(); !nonce.empty() && nonce == detail::text(detail::member(lease, "nonce")))
      return &slot;
    shared_memory_ = false;  // another host, container or user
    release(std::prev(slots_.end()));
    return nullptr;
  }

  void release(std::list<detail::Slot>::iterator slot) {
    const std::string name = slot->name;
    slots_.erase(slot);
    request("release", R"("slot":")" + name + "\"");
  }

  std::string exchange(const std::string& op, const std::string& members, const Parts& parts) {
    const std::string header = R"({"v":1,"op":")" + op + "\"" + (members.empty() ? "" : ",") + members +
                               (unsaved_tag_.empty() ? "" : R"(,"unsaved_tag":)") + unsaved_tag_ + "}";
    const auto flags = [](bool last) { return last ? zmq::send_flags::none : zmq::send_flags::sndmore; };
    zmq::message_t answer;
    try {
      if (!link_) connect();
      auto& socket = link_->socket;
      bool alive = socket.send(zmq::buffer(header), flags(parts.empty())).has_value();
      for (auto& part : parts)  // without copying: a reply, or `disconnect`, shows that ZeroMQ is done with them
        alive = alive && socket.send(zmq::message_t(const_cast<void*>(part.data()), part.size(), nullptr),
                                      flags(&part == &parts.back()));
      alive = alive && socket.recv(answer);
      for (bool more = alive && answer.more(); more; more = alive && array_.more())
        alive = socket.recv(array_).has_value();
      if (!alive)
        throw Error("timeout", "No reply from " + address_ + ". Check that `holoserve serve` is running there" +
                                   (keys_.empty() ? ", and needs no key." : ", and knows this key."));
    } catch (const zmq::error_t& error) {
      disconnect();
      throw Error("bad_address", "Can't talk to " + address_ + ": " + error.what());
    } catch (...) {
      disconnect();
      throw;
    }
    std::string reply = answer.to_string();
    if (const auto error = detail::member(reply, "error"); !error.empty())
      throw Error(detail::text(detail::member(error, "code")), detail::text(detail::member(error, "message")));
    unsaved_tag_ = detail::member(reply, "unsaved_tag");
    return reply;
  }

  // A frame left in the queue would light up whenever a server next appeared, and any slot may still be read.
  void disconnect() {
    slots_.clear();
    link_.reset();  // waits for ZeroMQ's thread
  }

  void connect() {
    link_ = std::make_unique<Link>();
    auto& socket = link_->socket;
    socket.set(zmq::sockopt::linger, 0);
    socket.set(zmq::sockopt::immediate, true);
    socket.set(zmq::sockopt::sndtimeo, timeout_ms_);
    socket.set(zmq::sockopt::rcvtimeo, timeout_ms_);
    if (!keys_.empty()) {
      socket.set(zmq::sockopt::curve_publickey, key("public"));
      socket.set(zmq::sockopt::curve_secretkey, key("secret"));
      socket.set(zmq::sockopt::curve_serverkey, key("server"));
    }
    socket.connect(address_);
  }

  std::string key(const char* name) const { return detail::text(detail::member(keys_, name)); }

  // They end together, since a context waits for its socket to close.
  struct Link {
    zmq::context_t context;
    zmq::socket_t socket{context, zmq::socket_type::req};
  };

  std::string address_, keys_, unsaved_tag_;
  int timeout_ms_;
  bool shared_memory_ = true;
  Transport transport_ = Transport::socket;
  std::list<detail::Slot> slots_;
  std::unique_ptr<Link> link_;
  zmq::message_t array_;
};

}  // namespace holoserve
