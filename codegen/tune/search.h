// Finds the fastest point of a grid of choices in few measurements.
//
// A cost model predicts the logarithm of each point's time. Its error is taken for a Gaussian
// process, in which each choice adds an error of its own, and points that share choices have
// similar errors. The next point to measure is the one that may be fastest, given the doubt that
// remains of it. A point that has been asked for already lowers the doubt of those like it, so the
// points of one batch differ from each other.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <vector>

namespace tile {

// For each dimension, the number of one of its values.
using Point = std::vector<int>;

struct Landscape {
  struct Dimension {
    int size = 1;
    double doubt = 0.1;      // By about what share it may change the time, beyond the prediction.
    bool is_ordered = true;  // Whether neighbouring values behave alike.
  };

  std::vector<Dimension> dimensions;
  Point first;
  // Seconds, or nothing for a point that must not be measured. `first` has a prediction.
  std::function<std::optional<double>(const Point&)> predict;
  // If set, a better prediction that takes longer. It is asked only of points that seem worth it.
  std::function<std::optional<double>(const Point&)> refine;
};

// Up to `count` legal points: the first, and then by their predicted time.
std::vector<Point> rank(const Landscape& landscape, size_t count);

// The cheapest point that is found from the cheapest seed, by changing one dimension at a time for
// as long as that pays. It asks the cost of up to `budget` points, and of none twice.
Point descend(const std::vector<Landscape::Dimension>& dimensions, const std::vector<Point>& seeds,
              const std::function<double(const Point&)>& cost, size_t budget);

class Search {
 public:
  // A point is worth measuring while it may be the fastest within `boldness` standard deviations.
  // The first point is asked for first, and then each seed that is legal.
  Search(Landscape landscape, double boldness, const std::vector<Point>& seeds = {});
  Search(const Search&) = delete;
  Search& operator=(const Search&) = delete;

  // Nothing if no point is worth measuring, though a later result may change that.
  std::optional<Point> ask();

  // For a point that was asked for, in any order. No time means that it failed.
  void tell(const Point& point, std::optional<double> seconds);

 private:
  struct Entry {
    Point point;
    double prior = 0;
    double variance = 0;
    // Of each trial's surprise in its error: a row of a Cholesky factor.
    std::vector<double> weights;
    bool is_refined = false;
    bool is_asked = false;
    bool is_told = false;
    std::optional<double> measured;  // A logarithm, like the prior.
  };

  struct Trial {
    const Entry* entry;
    double deviation;  // That was left of its error when it was asked for.
  };

  double covariance(const Point& a, const Point& b) const;
  Entry* admit(const Point& point);
  bool refine(Entry& entry);
  void admit_around(const Point& centre);
  void catch_up(Entry& entry) const;
  double usual_error() const;
  Entry* most_promising();

  Landscape landscape_;
  double boldness_;
  std::map<Point, std::optional<Entry>> known_;  // Nothing for an illegal point.
  std::vector<Entry*> pool_;
  std::vector<Entry*> queue_;  // To be asked for whatever they promise; the next is last.
  std::vector<Trial> trials_;
  const Entry* best_ = nullptr;
  const Entry* explored_ = nullptr;  // The best when its surroundings were last admitted.
};

}  // namespace tile
