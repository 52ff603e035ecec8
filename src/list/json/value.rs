//! A JSON value that borrows its texts.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use crate::list::cell::Content;
use crate::list::words::trim;

pub type Fields<'a> = Vec<(Cow<'a, str>, Value<'a>)>;

pub enum Value<'a> {
    Null,
    Text(Cow<'a, str>),
    Array(Vec<Value<'a>>),
    Object(Fields<'a>),
    Bool(bool),
    Number(f64),
}

impl Value<'_> {
    /// The value as a table's cell would hold it. For an array or object, that is its first
    /// address.
    pub fn as_cell(&self) -> Cow<'_, str> {
        let is_address = |cell: &Cow<str>| Content::of(cell).is_address();
        let first = match self {
            Self::Null => return "".into(),
            Self::Text(text) => return trim(text).into(),
            Self::Bool(truth) => return truth.to_string().into(),
            Self::Number(number) => return number.to_string().into(),
            Self::Array(values) => values.iter().map(Self::as_cell).find(is_address),
            Self::Object(fields) => fields.iter().map(|it| it.1.as_cell()).find(is_address),
        };
        first.unwrap_or_default()
    }

    pub fn get(&self, name: &str) -> Option<&Self> {
        let Self::Object(fields) = self else { return None };
        fields.iter().find(|(key, _)| key == name).map(|(_, value)| value)
    }

    /// Whether an array that passes the test is reached through objects alone.
    pub fn has_array(&self, test: fn(&[Value]) -> bool) -> bool {
        match self {
            Self::Array(values) => test(values),
            Self::Object(fields) => fields.iter().any(|(_, value)| value.has_array(test)),
            _ => false,
        }
    }
}

impl<'a> Deserialize<'a> for Value<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ValueVisitor)
    }
}

struct ValueVisitor;

impl<'a> Visitor<'a> for ValueVisitor {
    type Value = Value<'a>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_unit<E: Error>(self) -> Result<Value<'a>, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E: Error>(self, truth: bool) -> Result<Value<'a>, E> {
        Ok(Value::Bool(truth))
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<Value<'a>, E> {
        Ok(Value::Number(number as f64))
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<Value<'a>, E> {
        Ok(Value::Number(number as f64))
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<Value<'a>, E> {
        Ok(Value::Number(number))
    }

    fn visit_borrowed_str<E: Error>(self, text: &'a str) -> Result<Value<'a>, E> {
        Ok(Value::Text(text.into()))
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Value<'a>, E> {
        Ok(Value::Text(text.to_owned().into()))
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut array: A) -> Result<Value<'a>, A::Error> {
        let values = std::iter::from_fn(|| array.next_element().transpose());
        values.collect::<Result<_, _>>().map(Value::Array)
    }

    fn visit_map<A: MapAccess<'a>>(self, mut object: A) -> Result<Value<'a>, A::Error> {
        let mut fields = Fields::new();
        while let Some((Value::Text(name), value)) = object.next_entry()? {
            fields.push((name, value));
        }
        Ok(Value::Object(fields))
    }
}
