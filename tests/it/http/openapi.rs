//! The OpenAPI file against the answers of a daemon. A unit test holds it against the routes.

use serde_json::{Value, json};

use super::{Api, Reply, serve};

struct Description(Value);

fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

fn bare(value: &Value) -> String {
    value.as_str().map_or(value.to_string(), Into::into)
}

impl Description {
    fn resolve<'a>(&'a self, part: &'a Value) -> &'a Value {
        part["$ref"].as_str().map_or(part, |path| self.0.pointer(&path[1..]).unwrap())
    }

    /// Knows the keywords that the file uses, and takes no field that the file leaves out.
    fn allows(&self, schema: &Value, value: &Value) -> bool {
        let schema = self.resolve(schema);
        if schema["anyOf"].is_array() {
            return items(&schema["anyOf"]).any(|one| self.allows(one, value));
        }
        let (kind, is_sound) = match value {
            Value::Null => ("null", true),
            Value::Bool(_) => ("boolean", true),
            Value::Number(number) => ("integer", number.is_u64()),
            Value::String(_) => {
                ("string", schema["enum"].as_array().is_none_or(|all| all.contains(value)))
            }
            Value::Array(all) => {
                ("array", all.iter().all(|one| self.allows(&schema["items"], one)))
            }
            Value::Object(fields) => {
                let known = &schema["properties"];
                let is_whole =
                    items(&schema["required"]).all(|name| fields.contains_key(&bare(name)));
                let fits = |(name, field): (&String, _)| self.allows(&known[name], field);
                ("object", is_whole && (known.is_null() || fields.iter().all(fits)))
            }
        };
        is_sound && (schema["type"] == kind || items(&schema["type"]).any(|one| one == kind))
    }

    fn try_example(&self, api: &Api, method: &str, path: &str, operation: &Value) -> Reply {
        let (mut path, mut query) = (path.to_owned(), Vec::new());
        let parameters = items(&operation["parameters"]).map(|one| self.resolve(one));
        for parameter in parameters.filter(|one| !one["example"].is_null()) {
            let (name, example) = (bare(&parameter["name"]), bare(&parameter["example"]));
            if parameter["in"] == "path" {
                path = path.replace(&format!("{{{name}}}"), &example);
            } else if name != "recipient" || api.token.is_some() {
                query.push(format!("{name}={example}"));
            }
        }
        let content = operation["requestBody"]["content"].as_object();
        let body = content.and_then(|types| types.values().next()).map(|body| {
            assert!(self.allows(&body["schema"], &body["example"]), "the example of {path}");
            bare(&body["example"])
        });
        let method = method.to_uppercase().parse().unwrap();
        let request = api.request(method, &format!("{path}?{}", query.join("&")));
        Reply::to(request.body(body.unwrap_or_default()))
    }
}

#[test]
fn each_example_is_answered_as_described_and_only_for_the_tokens_named() {
    let daemon = serve();
    let (anyone, panel, admin) = (Api::anyone(&daemon), Api::panel(&daemon), Api::admin(&daemon));
    let reader = Api::reader(&daemon);
    let file = Description(anyone.get("/openapi.json").ok());
    let operations = file.0["paths"].as_object().unwrap().iter().flat_map(|(path, item)| {
        item.as_object().unwrap().iter().map(move |(method, operation)| (method, path, operation))
    });
    // In the second round, lists have rows. Nothing is deleted before that.
    let first_round = operations.clone().filter(|(method, ..)| *method != "delete");
    let mut tried = 0;
    for (method, path, operation) in first_round.chain(operations.rev()) {
        let security = operation.get("security").unwrap_or(&file.0["security"]);
        for (api, scheme, refusal) in [
            (&anyone, json!({}), 401),
            (&panel, json!({"panel": []}), 403),
            (&reader, json!({"read": []}), 403),
            (&admin, json!({"admin": []}), 0),
        ] {
            let Reply { status, text } = file.try_example(api, method, path, operation);
            let is_admitted = items(security).any(|one| *one == scheme);
            assert_eq!(status, if is_admitted { 200 } else { refusal }, "{method} {path}: {text}");
            let described = &operation["responses"][if is_admitted { "200" } else { "default" }];
            if let Some(body) = file.resolve(described)["content"].get("application/json") {
                let value = serde_json::from_str(&text).unwrap();
                assert!(file.allows(&body["schema"], &value), "{method} {path}: {text}");
                tried += 1;
            }
        }
    }
    assert!(tried > 50);
    let past = reader.post("/v1/explain", json!({"ref": "spammer@example.com"})).ok();
    assert!(file.allows(&json!({"$ref": "#/components/schemas/PastDecisions"}), &past), "{past}");
}
