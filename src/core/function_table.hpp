// What each pointwise function computes. The CPU's loops, the GPU's kernels and the operation's
// checks all read this table, each with its own definitions of the three macros.
//
//   SF_FUNCTION(name, (operands..., parameters...), value)
//   SF_GRADIENT(name, (dy, x or y, parameters...), dx), for an activation
//   SF_HELPER(name, (arguments...), value)
//
// W is a float or a double, or a vector of them. A formula has + - * /, comparisons, && and ||;
// exp, expm1, log, log1p, sqrt, erf, pow, tanh, sin, cos, floor, ceil and rint; and select,
// magnitude, multiply_add, quotient, inverse_square_root, exponential, logistic, normal_below,
// at_least and at_most. NaN gets through.

// clang-format off
SF_FUNCTION(cast, (x), x)
SF_FUNCTION(add, (x, other), x + other)
SF_FUNCTION(subtract, (x, other), x - other)
SF_FUNCTION(multiply, (x, other), x * other)
SF_FUNCTION(divide, (x, other), x / other)
SF_FUNCTION(multiply_add, (x, other, third), multiply_add(x, other, third))
SF_FUNCTION(pow, (x, other), pow(x, other))
SF_FUNCTION(minimum, (x, other), select(other == other, at_most(x, other), other))
SF_FUNCTION(maximum, (x, other), select(other == other, at_least(x, other), other))
SF_FUNCTION(abs, (x), magnitude(x))
SF_FUNCTION(exp, (x), exp(x))
SF_FUNCTION(log, (x), log(x))
SF_FUNCTION(sqrt, (x), sqrt(x))
SF_FUNCTION(rsqrt, (x), inverse_square_root(x))
SF_FUNCTION(erf, (x), erf(x))
SF_FUNCTION(sin, (x), sin(x))
SF_FUNCTION(cos, (x), cos(x))
SF_FUNCTION(floor, (x), floor(x))
SF_FUNCTION(ceil, (x), ceil(x))
SF_FUNCTION(round, (x), rint(x))

SF_FUNCTION(equal, (x, other), select(x == other, W(1), W(0)))
SF_FUNCTION(not_equal, (x, other), select(x == other, W(0), W(1)))
SF_FUNCTION(less, (x, other), select(x < other, W(1), W(0)))
SF_FUNCTION(less_equal, (x, other), select(x <= other, W(1), W(0)))
SF_FUNCTION(greater, (x, other), select(x > other, W(1), W(0)))
SF_FUNCTION(greater_equal, (x, other), select(x >= other, W(1), W(0)))
SF_FUNCTION(where, (x, other, third), select(x == 0, third, other))

SF_FUNCTION(relu, (x), at_least(x, W(0)))
SF_GRADIENT(relu, (dy, y), select(y <= 0, W(0), dy))

SF_HELPER(within, (x, low, high), at_most(at_least(x, low), high))
SF_FUNCTION(clip, (x, low, high), within(x, low, high))
SF_GRADIENT(clip, (dy, x, low, high), select(x <= low || x >= high, W(0), dy))

SF_FUNCTION(leaky_relu, (x, slope), select(x > 0, x, x * slope))
SF_GRADIENT(leaky_relu, (dy, x, slope), select(x > 0, dy, dy * slope))
SF_FUNCTION(prelu, (x, other), select(x > 0, x, x * other))

SF_FUNCTION(elu, (x, alpha), select(x > 0, x, alpha * expm1(x)))
SF_GRADIENT(elu, (dy, x, alpha), select(x > 0, dy, dy * alpha * exponential(x)))

SF_FUNCTION(sigmoid, (x), logistic(x))
SF_GRADIENT(sigmoid, (dy, y), dy * y * (W(1) - y))

SF_FUNCTION(tanh, (x), tanh(x))
SF_GRADIENT(tanh, (dy, y), dy * multiply_add(-y, y, W(1)))

// The sum comes last, since a fused multiply-add would miss 0 at the lower bend.
SF_FUNCTION(hard_sigmoid, (x, scale, shift), within(x * scale, -shift, W(1) - shift) + shift)
SF_GRADIENT(hard_sigmoid, (dy, x, scale, shift),
            select(x * scale > -shift && x * scale < W(1) - shift, dy * scale, W(0)))

SF_FUNCTION(hard_swish, (x), x * (within(x + 3, 0, 6) * W(1.0 / 6)))
SF_GRADIENT(hard_swish, (dy, x),
            select(x <= -3, W(0), select(x >= 3, dy, dy * multiply_add(x, W(1.0 / 3), W(0.5)))))

// The slope of x * logistic(u), given logistic(u) and x * du/dx.
SF_HELPER(gated_slope, (gate, stretch), gate * multiply_add(stretch, W(1) - gate, W(1)))
SF_FUNCTION(silu, (x), x * logistic(x))
SF_GRADIENT(silu, (dy, x), dy * gated_slope(logistic(x), x))

SF_HELPER(normal_density, (x), exponential(x * x * W(-0.5)) * W(0.39894228040143268))
SF_FUNCTION(gelu, (x), x * normal_below(x))
SF_GRADIENT(gelu, (dy, x), dy * multiply_add(x, normal_density(x), normal_below(x)))

// (1 + tanh(u)) / 2 is logistic(2u). This is 2u, or with three times the cubic, x times its slope.
SF_HELPER(twice_u, (x, cubic), x * (W(1.5957691216057307) * multiply_add(x * x, cubic, W(1))))
SF_FUNCTION(gelu_tanh, (x), x * logistic(twice_u(x, 0.044715)))
SF_HELPER(gelu_slope, (x), gated_slope(logistic(twice_u(x, 0.044715)), twice_u(x, 3 * 0.044715)))
SF_GRADIENT(gelu_tanh, (dy, x), dy * gelu_slope(within(x, -30, 30)))  // Its cube could overflow.

SF_HELPER(soft_ramp, (z), at_least(z, W(0)) + log1p(exponential(-magnitude(z))))
SF_FUNCTION(softplus, (x, beta, threshold),
            select(x * beta > threshold, x, quotient(soft_ramp(x * beta), beta)))
SF_GRADIENT(softplus, (dy, x, beta, threshold),
            select(x * beta > threshold, dy, dy * logistic(x * beta)))

// With e = exp(x) and n = e * (e + 2), tanh(softplus(x)) is n / (n + 2). It is 1 from x = 20 on.
SF_HELPER(mish_gate, (e), quotient(e * (e + 2), e * (e + 2) + 2))
SF_HELPER(mish_bend, (e, m), quotient(e * (e + 1) * 4, m * m))
SF_HELPER(mish_slope, (x, e), multiply_add(x, mish_bend(e, e * (e + 2) + 2), mish_gate(e)))
SF_FUNCTION(mish, (x), x * mish_gate(exponential(at_most(x, W(20)))))
SF_GRADIENT(mish, (dy, x), dy * mish_slope(at_most(x, W(20)), exponential(at_most(x, W(20)))))
// clang-format on

#undef SF_FUNCTION
#undef SF_GRADIENT
#undef SF_HELPER
