//! A JSON value that borrows its texts.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};

pub type Fields<'a> = Vec<(Cow<'a, str>, Value<'a>)>;

pub enum Value<'a> {
    Null,
    Text(Cow<'a, str>),
    Array(Vec<Value<'a>>),
    Object(Fields<'a>),
    /// Or zero.
    False,
    /// True, or any other number.
    Other,
}

impl Value<'_> {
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
        Ok(if truth { Value::Other } else { Value::False })
    }

    fn visit_i64<E: Error>(self, _: i64) -> Result<Value<'a>, E> {
        Ok(Value::Other)
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<Value<'a>, E> {
        self.visit_bool(number != 0)
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<Value<'a>, E> {
        self.visit_bool(number != 0.0)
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
