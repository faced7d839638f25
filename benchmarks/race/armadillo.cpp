// Armadillo's EM behind a C interface. NumPy's row-major arrays are its column-major ones.
#include <armadillo>
#include <sstream>

using namespace arma;

// Fits from the parameters given and overwrites them. Returns the iterations done.
template <class Model, class T, class Spread>
int em(Model& model, const Spread& fitted, Spread spread, T* x, T* w, T* m, int n, int d, int k,
       int iterations) {
  Mat<T> rows(x, d, n, false, true), means(m, d, k, false, true);
  Row<T> weights(w, k, false, true);
  model.set_params(means, spread, weights);
  // Armadillo may stop early, and says so only in its progress report.
  std::stringstream progress;
  auto* terminal = std::cout.rdbuf(progress.rdbuf());
  bool ok = model.learn(rows, k, eucl_dist, keep_existing, 0, iterations, T(1e-30), true);
  std::cout.rdbuf(terminal);
  weights = model.hefts, means = model.means;
  std::copy(fitted.begin(), fitted.end(), spread.begin());
  int done = 0;
  for (std::string word; progress >> word;) done += word == "iteration:";
  return ok ? done : 0;
}

#define EXPORT(name, T)                                                                          \
  extern "C" int full_##name(T* x, T* w, T* m, T* c, int n, int d, int k, int iterations) {      \
    gmm_priv::gmm_full<T> model;                                                                 \
    return em(model, model.fcovs, Cube<T>(c, d, d, k, false, true), x, w, m, n, d, k, iterations); \
  }                                                                                              \
  extern "C" int diag_##name(T* x, T* w, T* m, T* c, int n, int d, int k, int iterations) {      \
    gmm_priv::gmm_diag<T> model;                                                                 \
    return em(model, model.dcovs, Mat<T>(c, d, k, false, true), x, w, m, n, d, k, iterations);   \
  }

EXPORT(float64, double)
EXPORT(float32, float)
