//! Reading JSON.

use std::fmt;

use crate::Json;

const MAX_DEPTH: usize = 1000;

/// Text that is not one JSON value, or is nested more than 1,000 deep.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ParseError {
    /// How many bytes came before the fault.
    pub offset: usize,
}

impl fmt::Display for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "not JSON, or nested more than {MAX_DEPTH} deep, at byte {}", self.offset)
    }
}

impl std::error::Error for ParseError {}

impl Json {
    /// Reads one value. An escape of half a surrogate pair becomes U+FFFD.
    pub fn parse(text: impl AsRef<[u8]>) -> Result<Json, ParseError> {
        let text = std::str::from_utf8(text.as_ref()).map_err(|e| ParseError { offset: e.valid_up_to() })?;
        let mut reader = Reader { text, at: 0 };
        match reader.value(0) {
            Some(value) if reader.next_token().is_none() => Ok(value),
            _ => Err(ParseError { offset: reader.at }),
        }
    }
}

struct Reader<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Reader<'a> {
    fn rest(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.at..]
    }

    fn take_while(&mut self, wanted: impl Fn(u8) -> bool) -> &'a str {
        let start = self.at;
        self.at += self.rest().iter().take_while(|&&b| wanted(b)).count();
        &self.text[start..self.at]
    }

    fn next_token(&mut self) -> Option<u8> {
        self.take_while(|b| matches!(b, b' ' | b'\t' | b'\r' | b'\n'));
        self.rest().first().copied()
    }

    fn accept(&mut self, word: &str) -> Option<()> {
        self.rest().starts_with(word.as_bytes()).then(|| self.at += word.len())
    }

    fn accept_token(&mut self, token: u8) -> Option<()> {
        (self.next_token()? == token).then(|| self.at += 1)
    }

    fn value(&mut self, depth: usize) -> Option<Json> {
        match self.next_token()? {
            b'"' => self.string().map(Json::String),
            b't' => self.accept("true").map(|_| Json::Bool(true)),
            b'f' => self.accept("false").map(|_| Json::Bool(false)),
            b'n' => self.accept("null").map(|_| Json::Null),
            b'[' | b'{' if depth == MAX_DEPTH => None,
            b'[' => self.list(b']', |r| r.value(depth + 1)).map(Json::Array),
            b'{' => self.list(b'}', |r| r.member(depth + 1)).map(Json::Object),
            _ => self.number(),
        }
    }

    fn list<T>(&mut self, closer: u8, item: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        self.at += 1;
        let mut items = Vec::new();
        while self.accept_token(closer).is_none() {
            if !items.is_empty() {
                self.accept_token(b',')?;
            }
            items.push(item(self)?);
        }
        Some(items)
    }

    fn member(&mut self, depth: usize) -> Option<(String, Json)> {
        let key = self.string()?;
        self.accept_token(b':')?;
        Some((key, self.value(depth)?))
    }

    fn digits(&mut self) -> Option<()> {
        (!self.take_while(|b| b.is_ascii_digit()).is_empty()).then_some(())
    }

    fn number(&mut self) -> Option<Json> {
        let start = self.at;
        self.accept("-");
        self.accept("0").or_else(|| self.digits())?;
        if self.accept(".").is_some() {
            self.digits()?;
        }
        if self.accept("e").or_else(|| self.accept("E")).is_some() {
            self.accept("+").or_else(|| self.accept("-"));
            self.digits()?;
        }
        Some(Json::Number(self.text[start..self.at].to_owned()))
    }

    fn string(&mut self) -> Option<String> {
        self.accept_token(b'"')?;
        let mut text = String::new();
        loop {
            text.push_str(self.take_while(|b| b >= b' ' && b != b'"' && b != b'\\'));
            if self.accept("\"").is_some() {
                return Some(text);
            }
            text.push(self.escape()?);
        }
    }

    fn escape(&mut self) -> Option<char> {
        if let [b'\\', name, ..] = self.rest() {
            if let Some(i) = b"\"\\/bfnrt".iter().position(|b| b == name) {
                self.at += 2;
                return Some(b"\"\\/\x08\x0c\n\r\t"[i] as char);
            }
        }
        let mut point = self.code_unit()?;
        self.at += 6;
        if let (0xD800..=0xDBFF, Some(low @ 0xDC00..=0xDFFF)) = (point, self.code_unit()) {
            self.at += 6;
            point = 0x10000 + (point - 0xD800) * 0x400 + (low - 0xDC00);
        }
        Some(char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER))
    }

    /// The value of the `\uXXXX` that comes next, if one does.
    fn code_unit(&self) -> Option<u32> {
        let digits = self.rest().strip_prefix(b"\\u")?.get(..4)?;
        digits.iter().try_fold(0, |unit, &b| Some(unit * 16 + (b as char).to_digit(16)?))
    }
}
