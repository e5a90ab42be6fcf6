package main

import (
	"errors"
	"fmt"
	"math/big"
	"slices"

	"github.com/cockroachdb/apd/v3"
)

// maxDigits bounds every numerator and denominator, and so the work of each step.
const (
	maxDigits = 10_000
	maxBits   = maxDigits*10/3 + 1
)

const pi = "3.14159265358979323846264338327950288419716939937510582097494459230781640628620899862803482534211706798214808651328230664709384460955"

var (
	errTooLarge = fmt.Errorf("a value would have more than about %d digits", maxDigits)
	errZero     = errors.New("division by zero")
)

// A calculation works in fractions, and notes when a step had to leave them.
type calculation struct {
	context *apd.Context
	rounded bool
}

func bitsOf(x *big.Rat) int { return max(x.Num().BitLen(), x.Denom().BitLen()) }

func bounded(x *big.Rat) (*big.Rat, error) {
	if bitsOf(x) > maxBits {
		return nil, errTooLarge
	}
	return x, nil
}

// operate may overwrite x.
func (c *calculation) operate(operator string, x, y *big.Rat) (*big.Rat, error) {
	switch {
	case operator == "+":
		return bounded(x.Add(x, y))
	case operator == "-":
		return bounded(x.Sub(x, y))
	case operator == "*":
		return bounded(x.Mul(x, y))
	case operator == "^":
		return c.power(x, y)
	case y.Sign() == 0:
		return nil, errZero
	case operator == "/":
		return bounded(x.Quo(x, y))
	}
	// A remainder has the sign of x, as in C and Go.
	times := new(big.Rat).Quo(x, y)
	times.SetInt(new(big.Int).Quo(times.Num(), times.Denom()))
	return bounded(x.Sub(x, times.Mul(times, y)))
}

func (c *calculation) power(x, y *big.Rat) (*big.Rat, error) {
	if x.Sign() == 0 && y.Sign() < 0 {
		return nil, errZero
	}
	if times := new(big.Int).Abs(y.Num()); y.IsInt() && (bitsOf(x) == 1 || times.BitLen() < 20 && times.Int64()*int64(bitsOf(x)-1) <= maxBits) {
		result := new(big.Rat).SetFrac(new(big.Int).Exp(x.Num(), times, nil), new(big.Int).Exp(x.Denom(), times, nil))
		if y.Sign() < 0 {
			result.Inv(result)
		}
		if bitsOf(result) <= maxBits {
			return result, nil
		}
	}
	if x.Sign() < 0 && !y.IsInt() {
		return nil, errors.New("a negative number has no fractional power")
	}
	// Such as 1.0001^100000, which is small but has too many digits to keep.
	return c.approximate(func(z, x *apd.Decimal) (apd.Condition, error) { return c.context.Pow(z, x, c.decimal(y)) }, x)
}

// decimal rounds a fraction to the context's precision.
func (c *calculation) decimal(x *big.Rat) *apd.Decimal {
	whole := func(n *big.Int) *apd.Decimal { return apd.NewWithBigInt(new(apd.BigInt).SetMathBigInt(n), 0) }
	z := new(apd.Decimal)
	_, _ = c.context.Quo(z, whole(x.Num()), whole(x.Denom())) // bounded, and the denominator is not zero
	return z
}

func (c *calculation) approximate(f func(z, x *apd.Decimal) (apd.Condition, error), x *big.Rat) (*big.Rat, error) {
	c.rounded = true
	z := new(apd.Decimal)
	if _, err := f(z, c.decimal(x)); err != nil || z.Form != apd.Finite || z.Exponent > maxDigits || z.Exponent < -maxDigits {
		return nil, errTooLarge
	}
	result, _ := new(big.Rat).SetString(z.String())
	return bounded(result)
}

func (c *calculation) call(name string, arguments []*big.Rat) (*big.Rat, error) {
	switch count := len(arguments); {
	case name == "pi" && count == 0:
		c.rounded = true
		value, _ := new(big.Rat).SetString(pi)
		return value, nil
	case name == "e" && count == 0:
		return c.approximate(c.context.Exp, big.NewRat(1, 1))
	case name == "min" && count > 0:
		return slices.MinFunc(arguments, (*big.Rat).Cmp), nil
	case name == "max" && count > 0:
		return slices.MaxFunc(arguments, (*big.Rat).Cmp), nil
	case name == "round" && count == 2:
		return round(arguments[0], arguments[1])
	case count == 1:
		return c.callWithOne(name, arguments[0])
	}
	return nil, unknown(name, len(arguments))
}

func (c *calculation) callWithOne(name string, x *big.Rat) (*big.Rat, error) {
	floor := func(x *big.Rat) *big.Rat { return x.SetInt(new(big.Int).Div(x.Num(), x.Denom())) }
	switch {
	case name == "abs":
		return x.Abs(x), nil
	case name == "floor":
		return floor(x), nil
	case name == "ceil":
		return x.Neg(floor(x.Neg(x))), nil
	case name == "round":
		return round(x, new(big.Rat))
	case name == "exp":
		return c.approximate(c.context.Exp, x)
	case name != "sqrt" && name != "ln" && name != "log10":
		return nil, unknown(name, 1)
	case x.Sign() < 0 || x.Sign() == 0 && name != "sqrt":
		return nil, fmt.Errorf("%s needs a positive number", name)
	case name == "ln":
		return c.approximate(c.context.Ln, x)
	case name == "log10":
		return c.approximate(c.context.Log10, x)
	}
	if root := new(big.Rat).SetFrac(new(big.Int).Sqrt(x.Num()), new(big.Int).Sqrt(x.Denom())); new(big.Rat).Mul(root, root).Cmp(x) == 0 {
		return root, nil
	}
	return c.approximate(c.context.Sqrt, x)
}

// round takes halves away from zero, as an invoice does.
func round(x, places *big.Rat) (*big.Rat, error) {
	if !places.IsInt() || places.Num().CmpAbs(big.NewInt(1000)) > 0 {
		return nil, errors.New("round takes a whole number of places, from -1000 to 1000")
	}
	scale, _ := new(big.Rat).SetString("1e" + places.RatString())
	x.SetString(x.Mul(x, scale).FloatString(0))
	return bounded(x.Quo(x, scale))
}

func unknown(name string, arguments int) error {
	return fmt.Errorf("there is no %.20q of %d arguments; use pi, e, abs(x), ceil(x), floor(x), round(x), round(x, places), "+
		"min(...), max(...), sqrt(x), exp(x), ln(x) or log10(x)", name, arguments)
}
