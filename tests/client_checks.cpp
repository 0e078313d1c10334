// Sends the arrays that test_languages.py wrote, and writes back what the panel then shows.
#include <fstream>
#include <iostream>

#include "holoserve.hpp"

template <typename Value>
std::vector<Value> load(const std::string& name, std::size_t count) {
  std::vector<Value> values(count);
  std::ifstream(name + ".in", std::ios::binary).read(reinterpret_cast<char*>(values.data()), count * sizeof(Value));
  return values;
}

struct DecimalComma : std::numpunct<char> {
  char do_decimal_point() const override { return ','; }
};

int main(int, char** arguments) {
  std::locale::global(std::locale(std::locale(), new DecimalComma));
  holoserve::Client slm(arguments[1]);
  const auto keep = [&](const std::string& name) {
    const auto levels = slm.snapshot();
    std::ofstream(name + ".out", std::ios::binary).write(reinterpret_cast<const char*>(levels.data()), levels.size());
  };
  const auto shape = slm.field_shape();
  const auto field = load<std::complex<float>>("field", shape.size());
  holoserve::Options scaled, deep, unsteered;
  unsteered.steer = false;
  scaled.full_scale = 0.9;
  scaled.wait = holoserve::Wait::settled;
  std::cout << slm.show_field(field.data(), shape, scaled).state << "\n";
  keep("field");
  const auto depth = load<float>("depth", 33 * 21);
  deep.depth = depth.data();
  slm.show_image(load<std::uint8_t>("image", 33 * 21 * 3).data(), {3, 33, 21}, deep);
  keep("image");
  slm.show_phase(load<float>("phase", shape.size()).data(), slm.shape());
  keep("phase");
  try {
    slm.show_field(field.data(), {1, 20, 30});
  } catch (const holoserve::Error& error) {
    std::cout << error.code << ": " << error.what() << "\n";
  }
  holoserve::SpotOptions green;
  green.laser = 1;
  green.pattern = R"({"name": "vortex"})";
  const auto spots = slm.show_spots({{0.3, -0.1}, {0.2, 0.4, 2}, {-0.5, 0, 1, 1.5}}, green);
  std::cout << (spots.spread.value() < 0.01 && spots.efficiency.value() > 0.5 ? "even" : "uneven") << "\n";
  keep("spots");
  std::cout << slm.show_levels(load<std::uint8_t>("levels", shape.size()).data(), shape).frame << "\n";
  keep("levels");
  std::cout << slm.stop().state << "\n";
  try {
    slm.show_field(field.data(), shape);
  } catch (const holoserve::Error& error) {
    std::cout << error.code << "\n";
  }
  slm.resume();
  holoserve::Client mapped(arguments[5]);
  mapped.request("calibration");  // its reply has an array for each laser
  mapped.show_phase(std::vector<float>(3 * 16 * 16).data(), mapped.shape(), unsteered);
  std::cout << holoserve::Client(arguments[3], 10000, arguments[4]).blank().state << "\n";
  try {
    holoserve::Client(arguments[2], 200).blank();
  } catch (const holoserve::Error& error) {
    std::cout << error.code << "\n";
  }
}
