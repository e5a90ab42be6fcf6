package main

import (
	"errors"
	"fmt"
	"math/big"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

const maxNesting = 200

// A parser evaluates as it reads. From loosest to tightest: + -, * / %, a sign, ^.
type parser struct {
	*calculation
	text, rest string
	depth      int
}

func parse(expression string, c *calculation) (*big.Rat, error) {
	text := strings.NewReplacer("×", "*", "÷", "/", "−", "-", "\ufeff", " ").Replace(expression)
	p := &parser{calculation: c, text: text, rest: text}
	value, err := p.sum()
	switch {
	case err != nil:
	case p.take(",") != "":
		err = errors.New("write numbers with a decimal point, and no thousands separators")
	case p.rest != "":
		err = p.expected("an operator")
	}
	if err != nil {
		return nil, fmt.Errorf("near character %d: %w", utf8.RuneCountInString(text[:len(text)-len(p.rest)])+1, err)
	}
	return value, nil
}

// take passes white space, and then the first of the tokens that comes next, if any does.
func (p *parser) take(tokens ...string) string {
	p.rest = strings.TrimLeftFunc(p.rest, unicode.IsSpace)
	for _, token := range tokens {
		if rest, ok := strings.CutPrefix(p.rest, token); ok {
			p.rest = rest
			return token
		}
	}
	return ""
}

func (p *parser) takeWhile(match func(rune) bool) string {
	before := p.rest
	p.rest = strings.TrimLeftFunc(before, match)
	return before[:len(before)-len(p.rest)]
}

func (p *parser) expected(what string) error {
	if p.rest == "" {
		return fmt.Errorf("expected %s, found the end", what)
	}
	return fmt.Errorf("expected %s, found %.10q", what, p.rest)
}

func (p *parser) sum() (*big.Rat, error) { return p.chain(p.product, "+", "-") }

func (p *parser) product() (*big.Rat, error) { return p.chain(p.signed, "*", "/", "%") }

func (p *parser) chain(operand func() (*big.Rat, error), operators ...string) (*big.Rat, error) {
	left, err := operand()
	for err == nil {
		operator := p.take(operators...)
		if operator == "" {
			break
		}
		var right *big.Rat
		if right, err = operand(); err == nil {
			left, err = p.operate(operator, left, right)
		}
	}
	return left, err
}

func (p *parser) signed() (*big.Rat, error) {
	if p.depth++; p.depth > maxNesting {
		return nil, fmt.Errorf("the expression nests more than %d deep", maxNesting)
	}
	defer func() { p.depth-- }()
	if sign := p.take("-", "+"); sign != "" {
		value, err := p.signed()
		if err == nil && sign == "-" {
			value.Neg(value)
		}
		return value, err
	}
	base, err := p.operand()
	if err != nil || p.take("^", "**") == "" {
		return base, err
	}
	exponent, err := p.signed()
	if err != nil {
		return nil, err
	}
	return p.operate("^", base, exponent)
}

func (p *parser) operand() (*big.Rat, error) {
	if p.take("(") != "" {
		value, err := p.sum()
		if err == nil && p.take(")") == "" {
			err = p.expected(`")"`)
		}
		return value, err
	}
	if digits := p.takeWhile(func(r rune) bool { return isDigit(r) || r == '.' || r == '_' }); digits != "" {
		return p.number(digits)
	}
	name := strings.ToLower(p.takeWhile(func(r rune) bool { return unicode.IsLetter(r) || isDigit(r) }))
	if name == "" {
		return nil, p.expected("a number")
	}
	var arguments []*big.Rat
	for separator := p.take("("); separator != "" && separator != ")"; {
		argument, err := p.sum()
		if err != nil {
			return nil, err
		}
		arguments = append(arguments, argument)
		if separator = p.take(",", ")"); separator == "" {
			return nil, p.expected(`"," or ")"`)
		}
	}
	return p.call(name, arguments)
}

func isDigit(r rune) bool { return '0' <= r && r <= '9' }

func (p *parser) number(digits string) (*big.Rat, error) {
	if len(digits) > maxDigits {
		return nil, errTooLarge
	}
	if strings.HasPrefix(p.rest, "e") || strings.HasPrefix(p.rest, "E") {
		exponent := p.rest[1:]
		p.rest = strings.TrimLeftFunc(strings.TrimPrefix(strings.TrimPrefix(exponent, "-"), "+"), isDigit)
		exponent = exponent[:len(exponent)-len(p.rest)]
		if n, _ := strconv.Atoi(exponent); n > maxDigits || n < -maxDigits {
			return nil, errTooLarge
		}
		digits += "e" + exponent
	}
	value, ok := new(big.Rat).SetString(strings.ReplaceAll(digits, "_", ""))
	if !ok {
		return nil, fmt.Errorf("%.20q is not a number", digits)
	}
	return bounded(value)
}
