// The haversine metric. A row is a latitude and a longitude in radians, and a cost is the arc
// between two rows on the unit sphere. The filter and the boxes see unit vectors, whose chords are
// in the same order as the arcs.
#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>

namespace halftile::sphere {

inline constexpr int kAngles = 2, kDimensions = 3;

// float32's nearest value to a pole lies just beyond it.
inline constexpr double kLargestLatitude = std::numbers::pi / 2 + 0x1p-23;
inline constexpr double kLargestLongitude = 4 * std::numbers::pi;

// How far the distance of two computed vectors can be from the chord of their computed arc. For
// angles in range, each errs by a few 2^-53 of a value below 8 pi.
inline constexpr double kSlack = 0x1p-44;

inline bool is_on_globe(const double* angles) {
  return std::abs(angles[0]) <= kLargestLatitude && std::abs(angles[1]) <= kLargestLongitude;
}

inline void embed(const double* angles, double* vector) {
  vector[0] = std::cos(angles[0]) * std::cos(angles[1]);
  vector[1] = std::cos(angles[0]) * std::sin(angles[1]);
  vector[2] = std::sin(angles[0]);
}

inline double chord_of(double arc) { return 2 * std::sin(std::min(arc, std::numbers::pi) / 2); }
inline double arc_of(double chord) { return 2 * std::asin(std::clamp(chord / 2, 0.0, 1.0)); }

// Unlike a difference of vectors, this keeps its relative precision for rows that are close.
inline double arc_between(const double* a, const double* b) {
  const double north = std::sin((a[0] - b[0]) / 2), east = std::sin((a[1] - b[1]) / 2);
  const double haversine = north * north + std::cos(a[0]) * std::cos(b[0]) * east * east;
  return arc_of(2 * std::sqrt(std::max(haversine, 0.0)));
}

}  // namespace halftile::sphere
