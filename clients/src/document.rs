//! JSON with comments, and TOML, as one kind of tree that knows where in the text each value is.

use std::ops::Range;
use std::path::Path;

use anyhow::{Result, anyhow};
use jsonc_parser::ast;
use jsonc_parser::common::Ranged;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Format {
    Json,
    Toml,
}

pub struct Node {
    pub span: Range<usize>,
    pub kind: Kind,
}

pub enum Kind {
    Text(String),
    List(Vec<Node>),
    Table(Vec<Field>),
    /// As it is written.
    Number(String),
    Switch(bool),
    Null,
    Other,
}

pub struct Field {
    pub key: String,
    pub key_start: usize,
    pub value: Node,
}

impl Format {
    pub fn of(path: &Path) -> Self {
        if path.extension().is_some_and(|suffix| suffix.eq_ignore_ascii_case("toml")) { Self::Toml } else { Self::Json }
    }

    /// An error gives the position but never quotes the line, which may hold a secret.
    pub(crate) fn parse(self, text: &str) -> Result<Node> {
        let parsed = match self {
            Self::Json => match jsonc_parser::parse_to_ast(text, &Default::default(), &json_options()) {
                Ok(parsed) => Ok(parsed.value.map_or(Node { span: 0..0, kind: Kind::Null }, from_json)),
                Err(error) => Err((error.range().start, error.kind().to_string())),
            },
            Self::Toml => match DeTable::parse(text) {
                Ok(table) => Ok(from_toml(Spanned::new(table.span(), DeValue::Table(table.into_inner())))),
                Err(error) => Err((error.span().unwrap_or_default().start, error.message().to_owned())),
            },
        };
        parsed.map_err(|(at, message)| {
            anyhow!("{}: {message}\n  mend that, and try again", bulkhead_settings::position(text, at))
        })
    }

    /// A JSON string is a TOML string too.
    pub(crate) fn quote(text: &str) -> String {
        serde_json::Value::from(text).to_string().replace('\x7f', "\\u007f")
    }
}

/// What editors allow, and no more: a client would refuse the rest.
pub(crate) fn json_options() -> jsonc_parser::ParseOptions {
    jsonc_parser::ParseOptions {
        allow_comments: true,
        allow_trailing_commas: true,
        allow_loose_object_property_names: false,
        allow_missing_commas: false,
        allow_single_quoted_strings: false,
        allow_hexadecimal_numbers: false,
        allow_unary_plus_numbers: false,
        allow_bare_decimal_point_numbers: false,
        allow_non_finite_numbers: false,
        allow_extended_string_escapes: false,
    }
}

fn from_json(value: ast::Value) -> Node {
    let span = value.start()..value.end();
    let field =
        |it: ast::ObjectProp| Field { key_start: it.start(), key: it.name.into_string(), value: from_json(it.value) };
    let kind = match value {
        ast::Value::StringLit(text) => Kind::Text(text.value.into_owned()),
        ast::Value::Array(list) => Kind::List(list.elements.into_iter().map(from_json).collect()),
        ast::Value::Object(table) => Kind::Table(table.properties.into_iter().map(field).collect()),
        ast::Value::NullKeyword(_) => Kind::Null,
        ast::Value::NumberLit(number) => Kind::Number(number.value.to_owned()),
        ast::Value::BooleanLit(switch) => Kind::Switch(switch.value),
    };
    Node { span, kind }
}

fn from_toml(value: Spanned<DeValue>) -> Node {
    let span = value.span();
    let kind = match value.into_inner() {
        DeValue::String(text) => Kind::Text(text.into_owned()),
        DeValue::Array(list) => Kind::List(list.into_iter().map(from_toml).collect()),
        DeValue::Table(table) => {
            let fields = table.into_iter().map(|(key, value)| Field {
                key_start: key.span().start,
                key: key.into_inner().into_owned(),
                value: from_toml(value),
            });
            let mut fields: Vec<Field> = fields.collect();
            fields.sort_by_key(|field| field.key_start);
            Kind::Table(fields)
        }
        DeValue::Integer(number) => Kind::Number(number.as_str().to_owned()),
        DeValue::Boolean(switch) => Kind::Switch(switch),
        _ => Kind::Other,
    };
    Node { span, kind }
}

impl Node {
    pub fn fields(&self) -> &[Field] {
        if let Kind::Table(fields) = &self.kind { fields } else { &[] }
    }

    pub fn items(&self) -> Option<&[Node]> {
        if let Kind::List(items) = &self.kind { Some(items) } else { None }
    }

    pub fn text(&self) -> Option<&str> {
        if let Kind::Text(text) = &self.kind { Some(text) } else { None }
    }

    /// Of two with one key, clients take the last.
    pub fn field(&self, key: &str) -> Option<&Field> {
        self.fields().iter().rfind(|field| field.key == key)
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        self.field(key).map(|field| &field.value)
    }
}
