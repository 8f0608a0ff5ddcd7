//! The fields whose spellings the API server checks for us.

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// A number, with or without quotes, or a percentage.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum IntOrString {
    Int(i64),
    String(String),
}

/// A schema with a CEL rule, whose message can say what would be right.
fn checked(mut schema: Schema, rule: &str, message: &str) -> Schema {
    schema.insert("x-kubernetes-validations".into(), serde_json::json!([{"rule": rule, "message": message}]));
    schema
}

fn int_or_string() -> Schema {
    json_schema!({"x-kubernetes-int-or-string": true, "maxLength": 64, "nullable": true})
}

fn text(limit: u32) -> Schema {
    json_schema!({"type": "string", "maxLength": limit})
}

impl JsonSchema for IntOrString {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "IntOrString".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        int_or_string()
    }
}

/// Other strings are stored and reported as `InvalidSpec`, as bootc-operator does.
pub fn cap(_: &mut SchemaGenerator) -> Schema {
    let rule = "type(self) == int ? self >= 0 : !self.matches('^ *(-[0-9]+ \
                *%?|0*(10[1-9]|1[1-9][0-9]|[2-9][0-9]{2}|[1-9][0-9]{3,}) *%) *$')";
    checked(int_or_string(), rule, "must be a number from 0, or a percentage from \"0%\" to \"100%\"")
}

pub fn seconds(_: &mut SchemaGenerator) -> Schema {
    let rule = "type(self) == int ? self >= 0 && self <= 2147483647 : self.matches('^ *[0-9]{1,9} *$')";
    checked(int_or_string(), rule, "must be a number of seconds, or 0 for no limit")
}

pub fn at_least_one(_: &mut SchemaGenerator) -> Schema {
    let rule = "type(self) == int ? self >= 1 && self <= 2147483647 : self.matches('^ *0*[1-9][0-9]{0,8} *$')";
    checked(int_or_string(), rule, "must be a number from 1")
}

pub fn duration(_: &mut SchemaGenerator) -> Schema {
    let mut schema = text(64);
    schema.insert("nullable".into(), true.into());
    checked(
        schema,
        "self.matches('^ *(0|([0-9]+([.][0-9]+)? *[a-zA-Zµ]+ *)+) *$')",
        "must be a duration such as 90s, 30m or 1h30m",
    )
}

pub fn time_of_day(_: &mut SchemaGenerator) -> Schema {
    checked(
        text(16),
        "self.matches('^ *(([01]?[0-9]|2[0-3]):[0-5][0-9]|24:00) *$')",
        "must be a time of day such as 4:30, 22:00 or 24:00",
    )
}

pub fn days(_: &mut SchemaGenerator) -> Schema {
    let rule =
        "self.matches('(?i)^ *(mon|tue|wed|thu|fri|sat|sun)[a-z]* *([-–,] *(mon|tue|wed|thu|fri|sat|sun)[a-z]* *)*$')";
    let day = checked(text(80), rule, "must be a day or a range of days, such as Sat, Saturday or Fri-Mon");
    json_schema!({"type": "array", "maxItems": 14, "nullable": true, "items": day})
}

pub fn hook_names(_: &mut SchemaGenerator) -> Schema {
    let rule = "self.matches('^[A-Za-z0-9]([-_.A-Za-z0-9]*[A-Za-z0-9])?$')";
    let name = checked(
        text(63),
        rule,
        "must be letters and digits, with -, _ or . between them, to fit in hook.bootc.dev/<name>",
    );
    json_schema!({"type": "array", "maxItems": 32, "nullable": true, "items": name})
}

pub fn unit_names(_: &mut SchemaGenerator) -> Schema {
    let name = checked(
        text(255),
        r"self.matches(r'^[A-Za-z0-9_][-A-Za-z0-9:_.@\\]*$')",
        "must be the name of one systemd unit, such as kubelet.service",
    );
    json_schema!({"type": "array", "maxItems": 32, "nullable": true, "items": name})
}
