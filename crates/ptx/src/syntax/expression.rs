//! Operands, with C's constant expressions folded as they are read.

use super::Operand;
use super::lexer::{Token, Tokens};
use crate::error::Result;
use crate::limits::MAX_EXPRESSION_DEPTH;

fn signed<'a>(value: i64) -> Operand<'a> {
    Operand::Integer { bits: value as u64, signed: true }
}

fn precedence(symbol: &str) -> Option<u32> {
    Some(match symbol {
        "||" => 1,
        "&&" => 2,
        "|" => 3,
        "^" => 4,
        "&" => 5,
        "==" | "!=" => 6,
        "<" | ">" | "<=" | ">=" => 7,
        "<<" | ">>" => 8,
        "+" | "-" => 9,
        "*" | "/" | "%" => 10,
        _ => return None,
    })
}

pub fn number<'a>(text: &str) -> Option<Operand<'a>> {
    let (radix, digits) = match text.as_bytes() {
        [b'0', b'f' | b'F', ..] if text.len() == 10 => {
            return u32::from_str_radix(&text[2..], 16).ok().map(Operand::Single);
        }
        [b'0', b'd' | b'D', ..] if text.len() == 18 => {
            return u64::from_str_radix(&text[2..], 16).ok().map(|bits| Operand::Double(f64::from_bits(bits)));
        }
        [b'0', b'x' | b'X', ..] => (16, &text[2..]),
        [b'0', b'b' | b'B', ..] => (2, &text[2..]),
        _ if text.contains(['.', 'e', 'E']) => return text.parse().ok().map(Operand::Double),
        [b'0', ..] => (8, text),
        _ => (10, text),
    };
    let bare = digits.strip_suffix('U');
    let bits = u64::from_str_radix(bare.unwrap_or(digits), radix).ok()?;
    Some(Operand::Integer { bits, signed: bare.is_none() && bits >> 63 == 0 })
}

fn fold_integers<'a>(symbol: &str, (a, a_signed): (u64, bool), (b, b_signed): (u64, bool)) -> Option<Operand<'a>> {
    let both_signed = a_signed && b_signed;
    let order = if both_signed { (a as i64).cmp(&(b as i64)) } else { a.cmp(&b) };
    let (bits, signed) = match symbol {
        "+" => (a.wrapping_add(b), both_signed),
        "-" => (a.wrapping_sub(b), both_signed),
        "*" => (a.wrapping_mul(b), both_signed),
        "/" if both_signed => ((a as i64).checked_div(b as i64)? as u64, true),
        "/" => (a.checked_div(b)?, false),
        "%" => (a.checked_rem(b)?, false),
        "<<" => (a.wrapping_shl(b as u32), a_signed),
        ">>" if a_signed => ((a as i64).wrapping_shr(b as u32) as u64, true),
        ">>" => (a.wrapping_shr(b as u32), false),
        "&" => (a & b, false),
        "|" => (a | b, false),
        "^" => (a ^ b, false),
        "&&" => (u64::from(a != 0 && b != 0), true),
        "||" => (u64::from(a != 0 || b != 0), true),
        _ => return compare(symbol, Some(order)),
    };
    Some(Operand::Integer { bits, signed })
}

fn compare<'a>(symbol: &str, order: Option<std::cmp::Ordering>) -> Option<Operand<'a>> {
    use std::cmp::Ordering::{Equal, Greater, Less};
    let holds = match symbol {
        "==" => order == Some(Equal),
        "!=" => order != Some(Equal),
        "<" => order == Some(Less),
        ">" => order == Some(Greater),
        "<=" => matches!(order, Some(Less | Equal)),
        ">=" => matches!(order, Some(Greater | Equal)),
        _ => return None,
    };
    Some(signed(holds.into()))
}

fn fold<'a>(symbol: &str, left: Operand<'a>, right: Operand<'a>) -> Option<Operand<'a>> {
    use Operand::{Double, Generic, Integer, Member, Name, Offset};
    let moved = |offset: i64, by: u64| match symbol {
        "+" => Some(offset.wrapping_add(by as i64)),
        "-" => Some(offset.wrapping_sub(by as i64)),
        _ => None,
    };
    match (left, right) {
        (Integer { bits: a, signed: s }, Integer { bits: b, signed: t }) => fold_integers(symbol, (a, s), (b, t)),
        (Double(a), Double(b)) => match symbol {
            "+" => Some(Double(a + b)),
            "-" => Some(Double(a - b)),
            "*" => Some(Double(a * b)),
            "/" => Some(Double(a / b)),
            _ => compare(symbol, a.partial_cmp(&b)),
        },
        (Name(name), Integer { bits, .. }) => Some(Offset(name, moved(0, bits)?)),
        (Offset(name, offset), Integer { bits, .. }) => Some(Offset(name, moved(offset, bits)?)),
        (Generic(name, offset), Integer { bits, .. }) => Some(Generic(name, moved(offset, bits)?)),
        (left @ (Name(_) | Member(..) | Operand::Vector(_)), right @ (Name(_) | Member(..))) if symbol == "|" => {
            Some(Operand::Pair(Box::new([left, right])))
        }
        _ => None,
    }
}

impl<'a> Tokens<'a> {
    pub fn operand(&mut self) -> Result<Operand<'a>> {
        self.conditional(0)
    }

    /// A constant expression that is an integer and not negative.
    pub fn count(&mut self) -> Result<u64> {
        let position = self.position;
        match self.operand()? {
            Operand::Integer { bits, .. } if bits >> 63 == 0 => Ok(bits),
            _ => Err(position.invalid("expected a whole number that is not negative")),
        }
    }

    /// One integer literal, where an operator or a name may follow that is not part of it.
    pub fn literal(&mut self) -> Result<u32> {
        if let Token::Number(text) = self.token
            && let Some(Operand::Integer { bits, .. }) = number(text)
            && let Ok(value) = u32::try_from(bits)
        {
            self.advance()?;
            return Ok(value);
        }
        self.expected("a whole number below 2^32")
    }

    fn conditional(&mut self, depth: u32) -> Result<Operand<'a>> {
        let position = self.position;
        let condition = self.binary(0, depth)?;
        if !self.eat("?")? {
            return Ok(condition);
        }
        let yes = self.conditional(depth + 1)?;
        self.expect(":")?;
        let no = self.conditional(depth + 1)?;
        match condition {
            Operand::Integer { bits, .. } => Ok(if bits != 0 { yes } else { no }),
            _ => Err(position.invalid("the condition of `?` must be an integer constant")),
        }
    }

    fn binary(&mut self, above: u32, depth: u32) -> Result<Operand<'a>> {
        let mut left = self.unary(depth)?;
        while let Token::Symbol(symbol) = self.token
            && let Some(level) = precedence(symbol).filter(|&level| level > above)
        {
            let position = self.position;
            self.advance()?;
            let right = self.binary(level, depth + 1)?;
            left = fold(symbol, left, right)
                .ok_or_else(|| position.invalid(format!("`{symbol}` has no value for these operands")))?;
        }
        Ok(left)
    }

    fn unary(&mut self, depth: u32) -> Result<Operand<'a>> {
        let position = self.position;
        if depth > MAX_EXPRESSION_DEPTH {
            return Err(position.invalid(format!("an expression is nested more than {MAX_EXPRESSION_DEPTH} deep")));
        }
        let Token::Symbol(symbol @ ("+" | "-" | "!" | "~")) = self.token else { return self.primary(depth + 1) };
        self.advance()?;
        Ok(match (symbol, self.unary(depth + 1)?) {
            ("+", value) => value,
            ("-", Operand::Integer { bits, signed }) => Operand::Integer { bits: bits.wrapping_neg(), signed },
            ("-", Operand::Single(bits)) => Operand::Single(bits ^ (1 << 31)),
            ("-", Operand::Double(value)) => Operand::Double(-value),
            ("-", value @ (Operand::Name(_) | Operand::Member(..))) => Operand::Negated(Box::new(value)),
            ("!", Operand::Integer { bits, .. }) => signed((bits == 0).into()),
            ("!", value @ Operand::Name(_)) => Operand::Not(Box::new(value)),
            ("~", Operand::Integer { bits, .. }) => Operand::Integer { bits: !bits, signed: false },
            _ => return Err(position.invalid(format!("`{symbol}` has no value for this operand"))),
        })
    }

    fn primary(&mut self, depth: u32) -> Result<Operand<'a>> {
        let position = self.position;
        let token = self.token;
        match token {
            Token::Number(text) => {
                let value = number(text).ok_or_else(|| position.invalid(format!("{} is not a number", self.token)))?;
                self.advance()?;
                match value {
                    Operand::Integer { bits, .. } if self.eat("(")? => {
                        Ok(Operand::Masked(bits, Box::new(self.enclosed(")", depth)?)))
                    }
                    _ => Ok(value),
                }
            }
            Token::Name(name) => {
                self.advance()?;
                self.after_name(name, depth)
            }
            _ if self.eat("[")? => Ok(Operand::Address(self.list("]", |tokens| tokens.conditional(depth))?)),
            _ if self.eat("{")? => Ok(Operand::Vector(self.list("}", |tokens| tokens.conditional(depth))?)),
            _ if self.eat("(")? => {
                let Token::Dotted(cast @ ("s64" | "u64")) = self.token else { return self.enclosed(")", depth) };
                self.advance()?;
                self.expect(")")?;
                match self.unary(depth)? {
                    Operand::Integer { bits, .. } => Ok(Operand::Integer { bits, signed: cast == "s64" }),
                    _ => Err(position.invalid("only an integer constant can be cast")),
                }
            }
            _ => self.expected("an operand"),
        }
    }

    fn enclosed(&mut self, close: &str, depth: u32) -> Result<Operand<'a>> {
        let value = self.conditional(depth)?;
        self.expect(close)?;
        Ok(value)
    }

    fn after_name(&mut self, name: &'a str, depth: u32) -> Result<Operand<'a>> {
        if name == "WARP_SZ" {
            Ok(signed(32))
        } else if let Token::Dotted(member) = self.token {
            self.advance()?;
            Ok(Operand::Member(name, member))
        } else if name == "generic" && self.eat("(")? {
            let variable = self.name()?;
            self.expect(")")?;
            Ok(Operand::Generic(variable, 0))
        } else if self.eat("[")? {
            self.count_operand()?;
            Ok(Operand::Element(name, Box::new(self.enclosed("]", depth)?)))
        } else if self.eat("=")? {
            // A field of a sampler's initialiser, such as `filter_mode = nearest`.
            self.count_operand()?;
            Ok(Operand::Pair(Box::new([Operand::Name(name), self.conditional(depth)?])))
        } else {
            Ok(Operand::Name(name))
        }
    }
}
