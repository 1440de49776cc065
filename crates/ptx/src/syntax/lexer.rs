//! Splits the text into tokens, one at a time.

use std::fmt;

use crate::budget::Budget;
use crate::error::Result;
use crate::{Position, SourceMap};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Token<'a> {
    Name(&'a str),
    /// A directive or a modifier, without its dot.
    Dotted(&'a str),
    /// Any literal that starts with a digit, as written.
    Number(&'a str),
    /// A string, without its quotes.
    Text(&'a str),
    Symbol(&'a str),
    End,
}

impl fmt::Display for Token<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(text) | Self::Number(text) | Self::Symbol(text) => write!(f, "`{text:.80}`"),
            Self::Dotted(text) => write!(f, "`.{text:.80}`"),
            Self::Text(_) => f.write_str("a string"),
            Self::End => f.write_str("the end of the text"),
        }
    }
}

pub struct Lexer<'a> {
    text: &'a str,
    at: usize,
    /// Where the last token started.
    start: usize,
    line: u32,
    line_start: usize,
}

fn continues_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'$'
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str) -> Self {
        let at = text.len() - text.strip_prefix('\u{feff}').unwrap_or(text).len();
        Self { text, at, start: at, line: 1, line_start: at }
    }

    /// The byte at a distance ahead, or 0 past the end.
    fn byte(&self, ahead: usize) -> u8 {
        self.text.as_bytes().get(self.at + ahead).copied().unwrap_or(0)
    }

    fn position(&self) -> Position {
        Position { line: self.line, column: (self.at - self.line_start) as u32 + 1 }
    }

    fn skip_while(&mut self, wanted: impl Fn(u8) -> bool) {
        while self.at < self.text.len() && wanted(self.byte(0)) {
            self.at += 1;
        }
    }

    fn step(&mut self) {
        if self.byte(0) == b'\n' {
            self.line += 1;
            self.line_start = self.at + 1;
        }
        self.at += 1;
    }

    fn skip_blanks(&mut self) -> Result<()> {
        loop {
            match (self.byte(0), self.byte(1)) {
                (b' ' | b'\t' | b'\r' | b'\n' | 0x0b | 0x0c, _) => self.step(),
                (b'/', b'/') => self.skip_while(|byte| byte != b'\n'),
                // The preprocessor leaves line markers behind. Its other directives are not PTX.
                (b'#', _) if self.is_line_marker() => self.skip_while(|byte| byte != b'\n'),
                (b'/', b'*') => {
                    let start = self.position();
                    self.at += 2;
                    while (self.byte(0), self.byte(1)) != (b'*', b'/') {
                        if self.at >= self.text.len() {
                            return Err(start.invalid("this comment never ends"));
                        }
                        self.step();
                    }
                    self.at += 2;
                }
                _ => return Ok(()),
            }
        }
    }

    fn is_line_marker(&self) -> bool {
        let rest = self.text[self.at + 1..].trim_start_matches(' ');
        rest.starts_with("line") || rest.starts_with(|c: char| c.is_ascii_digit())
    }

    pub fn next(&mut self) -> Result<(Token<'a>, Position)> {
        self.skip_blanks()?;
        let (start, position) = (self.at, self.position());
        self.start = start;
        let token = match (self.byte(0), self.byte(1)) {
            // A C string ends at its first NUL, and containers pad with more.
            (0, _) => Token::End,
            (b'0'..=b'9', _) => {
                self.skip_number();
                Token::Number(&self.text[start..self.at])
            }
            (b'.', b'0'..=b'9') if self.is_fraction() => {
                self.skip_number();
                Token::Number(&self.text[start..self.at])
            }
            (first, second) if continues_name(first) || (first == b'%' && continues_name(second)) => {
                self.at += 1;
                self.skip_while(continues_name);
                Token::Name(&self.text[start..self.at])
            }
            (b'.', second) if continues_name(second) => {
                self.at += 1;
                self.skip_while(continues_name);
                while (self.byte(0), self.byte(1)) == (b':', b':') {
                    self.at += 2;
                    self.skip_while(continues_name);
                }
                Token::Dotted(&self.text[start + 1..self.at])
            }
            (b'"', _) => {
                self.skip_string(position)?;
                Token::Text(&self.text[start + 1..self.at - 1])
            }
            (b'<', b'<' | b'=') | (b'>', b'>' | b'=') | (b'=' | b'!', b'=') | (b'&', b'&') | (b'|', b'|') => {
                self.at += 2;
                Token::Symbol(&self.text[start..self.at])
            }
            (first, _) if b"{}[]()<>,;:@!=+-*/%&|^~?".contains(&first) => {
                self.at += 1;
                Token::Symbol(&self.text[start..self.at])
            }
            _ => {
                let found = self.text[start..].chars().next().unwrap_or_default();
                return Err(position.invalid(format!("unexpected character {found:?}")));
            }
        };
        Ok((token, position))
    }

    /// Whether the dot here starts a number such as `.5` or `.5e3`, and not a modifier such as `.2d`.
    fn is_fraction(&self) -> bool {
        let after_digits = self.text[self.at + 1..].trim_start_matches(|c: char| c.is_ascii_digit());
        after_digits.bytes().next().is_none_or(|byte| byte | 0x20 == b'e' || !continues_name(byte))
    }

    fn skip_number(&mut self) {
        let decimal = !(self.byte(0) == b'0' && self.byte(1).is_ascii_alphabetic() && self.byte(1) | 0x20 != b'e');
        self.skip_while(|byte| byte.is_ascii_alphanumeric() || (decimal && byte == b'.'));
        let after_exponent = self.text.as_bytes()[self.at - 1] | 0x20 == b'e';
        if decimal && after_exponent && matches!(self.byte(0), b'+' | b'-') {
            self.at += 1;
            self.skip_while(|byte| byte.is_ascii_digit());
        }
    }

    fn skip_string(&mut self, start: Position) -> Result<()> {
        self.at += 1;
        loop {
            match (self.byte(0), self.byte(1)) {
                (0 | b'\n', _) => return Err(start.invalid("this string never ends")),
                (b'\\', b'"' | b'\\') => self.at += 2,
                (b'"', _) => {
                    self.at += 1;
                    return Ok(());
                }
                _ => self.at += 1,
            }
        }
    }
}

/// The token stream, with one token of look-ahead.
pub struct Tokens<'a> {
    lexer: Lexer<'a>,
    pub token: Token<'a>,
    pub position: Position,
    /// The offset just after the token before this one.
    pub last_end: usize,
    /// The `.file` and `.loc` directives so far.
    pub sources: SourceMap,
    budget: Budget,
}

impl<'a> Tokens<'a> {
    pub fn new(text: &'a str) -> Result<Self> {
        let mut lexer = Lexer::new(text);
        let (token, position) = lexer.next()?;
        Ok(Self { lexer, token, position, last_end: 0, sources: SourceMap::default(), budget: Budget::default() })
    }

    /// The offset of the current token.
    pub fn start(&self) -> usize {
        self.lexer.start
    }

    /// Returns the current token and moves to the next.
    pub fn advance(&mut self) -> Result<Token<'a>> {
        let token = self.token;
        self.last_end = self.lexer.at;
        (self.token, self.position) = self.lexer.next()?;
        Ok(token)
    }

    /// Counts an instruction, a label, a scope or a declared name that the tree is to hold.
    pub fn count_statement(&mut self) -> Result<()> {
        self.budget.spend(1, 0, self.position)
    }

    /// Counts anything smaller that the tree is to hold.
    pub fn count_operand(&mut self) -> Result<()> {
        self.budget.spend(0, 1, self.position)
    }

    pub fn expected<T>(&self, what: &str) -> Result<T> {
        Err(self.position.invalid(format!("expected {what}, found {}", self.token)))
    }

    pub fn is(&self, symbol: &str) -> bool {
        self.token == Token::Symbol(symbol)
    }

    pub fn eat(&mut self, symbol: &str) -> Result<bool> {
        let found = self.is(symbol);
        if found {
            self.advance()?;
        }
        Ok(found)
    }

    pub fn expect(&mut self, symbol: &str) -> Result<()> {
        if self.eat(symbol)? { Ok(()) } else { self.expected(&format!("`{symbol}`")) }
    }

    pub fn name(&mut self) -> Result<&'a str> {
        let Token::Name(name) = self.token else { return self.expected("a name") };
        self.advance()?;
        Ok(name)
    }

    /// Items between commas, up to and including `close`.
    pub fn list<T>(&mut self, close: &str, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        if self.eat(close)? {
            return Ok(items);
        }
        loop {
            self.count_operand()?;
            items.push(item(self)?);
            if self.eat(close)? {
                return Ok(items);
            }
            if !self.eat(",")? {
                return self.expected(&format!("`,` or `{close}`"));
            }
        }
    }
}
