//! JSON values, and writing them.

use std::fmt;
use std::ops::Index;

/// A JSON value. Indexing gives [`Json::Null`] for whatever is not there, so
/// `input["user"]["name"].as_str()` never panics. `to_string` writes it as JSON.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Json {
    Null,
    Bool(bool),
    /// A number as it is written, so that no digit is lost.
    Number(String),
    String(String),
    Array(Vec<Json>),
    /// The members, in order.
    Object(Vec<(String, Json)>),
}

/// Makes a [`Json::Object`]: `object! { "name": name, "tags": vec!["a", "b"] }`.
#[macro_export]
macro_rules! object {
    ($($key:literal: $value:expr),* $(,)?) => {
        $crate::Json::Object(vec![$((String::from($key), $crate::Json::from($value))),*])
    };
}

impl Json {
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn as_bool(&self) -> Option<bool> {
        match self {
            Self::Bool(value) => Some(*value),
            _ => None,
        }
    }

    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::String(text) => Some(text),
            _ => None,
        }
    }

    /// The nearest float, if it is finite.
    pub fn as_f64(&self) -> Option<f64> {
        match self {
            Self::Number(text) => text.parse().ok().filter(|number: &f64| number.is_finite()),
            _ => None,
        }
    }

    /// The number, if it is an integer that fits. `3.0` and `1e3` are integers too, as far as a float is exact.
    pub fn as_i64(&self) -> Option<i64> {
        let exact = |number: &f64| number.fract() == 0.0 && number.abs() < (1u64 << 53) as f64;
        match self {
            Self::Number(text) => text.parse().ok().or_else(|| Some(self.as_f64().filter(exact)? as i64)),
            _ => None,
        }
    }

    pub fn as_array(&self) -> Option<&[Json]> {
        match self {
            Self::Array(items) => Some(items),
            _ => None,
        }
    }

    pub fn as_object(&self) -> Option<&[(String, Json)]> {
        match self {
            Self::Object(members) => Some(members),
            _ => None,
        }
    }

    pub(crate) fn write(&self, out: &mut String) {
        match self {
            Self::Null => out.push_str("null"),
            Self::Bool(value) => out.push_str(if *value { "true" } else { "false" }),
            Self::Number(text) => out.push_str(text),
            Self::String(text) => quote(text, out),
            Self::Array(items) => write_list(items, ['[', ']'], out, Self::write),
            Self::Object(members) => write_list(members, ['{', '}'], out, |(key, value), out| {
                quote(key, out);
                out.push(':');
                value.write(out);
            }),
        }
    }
}

fn write_list<T>(items: &[T], brackets: [char; 2], out: &mut String, write: impl Fn(&T, &mut String)) {
    out.push(brackets[0]);
    for (i, item) in items.iter().enumerate() {
        if i > 0 {
            out.push(',');
        }
        write(item, out);
    }
    out.push(brackets[1]);
}

fn quote(mut text: &str, out: &mut String) {
    out.push('"');
    while let Some(i) = text.bytes().position(|b| b < b' ' || b == b'"' || b == b'\\') {
        out.push_str(&text[..i]);
        match text.as_bytes()[i] {
            b'"' => out.push_str("\\\""),
            b'\\' => out.push_str("\\\\"),
            b'\n' => out.push_str("\\n"),
            control => {
                out.push_str("\\u00");
                out.extend([control >> 4, control & 15].map(|digit| b"0123456789abcdef"[digit as usize] as char));
            }
        }
        text = &text[i + 1..];
    }
    out.push_str(text);
    out.push('"');
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut text = String::new();
        self.write(&mut text);
        f.write_str(&text)
    }
}

static NULL: Json = Json::Null;

/// This searches the members in turn. To visit many, use [`Json::as_object`].
impl Index<&str> for Json {
    type Output = Json;

    fn index(&self, key: &str) -> &Json {
        let member = self.as_object().unwrap_or_default().iter().find(|(name, _)| name == key);
        member.map_or(&NULL, |(_, value)| value)
    }
}

impl Index<usize> for Json {
    type Output = Json;

    fn index(&self, index: usize) -> &Json {
        self.as_array().unwrap_or_default().get(index).unwrap_or(&NULL)
    }
}

macro_rules! convert {
    ($($from:ty),* => $make:expr) => {
        $(impl From<$from> for Json {
            fn from(value: $from) -> Self {
                let make: fn($from) -> Self = $make;
                make(value)
            }
        })*
    };
}

convert!(bool => Json::Bool);
convert!(String => Json::String);
convert!(&str, &String, char => |text| Json::String(text.to_string()));
convert!(&Json => Json::clone);
convert!(i8, i16, i32, i64, i128, isize, u8, u16, u32, u64, u128, usize => |number| Json::Number(number.to_string()));
// NaN and the infinities are not JSON, so the host answers invalid_output.
convert!(f32, f64 => |number| Json::Number(format!("{number:?}")));

impl<T: Into<Json>> From<Option<T>> for Json {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl<T: Into<Json>> From<Vec<T>> for Json {
    fn from(items: Vec<T>) -> Self {
        items.into_iter().collect()
    }
}

impl<T: Into<Json>> FromIterator<T> for Json {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self::Array(items.into_iter().map(Into::into).collect())
    }
}
