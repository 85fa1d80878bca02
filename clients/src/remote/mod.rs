//! Turns a remote entry into one that starts the bridge, and back.
//!
//! Each key is edited where it stands: `url` becomes the command, and `headers` becomes `env`, so that no token moves into
//! an argument. `--was=` notes the entry's own words for these, for `unwrap`.

mod unwrapping;
mod wrapping;

pub use self::unwrapping::unwrap;
pub use self::wrapping::wrap;

pub const WAS: &str = "--was=";
const HEADER_KEYS: [&str; 2] = ["headers", "http_headers"];
/// Codex names a variable of its own environment with this.
const TOKEN_VARIABLE_KEY: &str = "bearer_token_env_var";
const BEARER: &str = "Bearer ";

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::{Format, Rewritten, Site, State, unwrap, wrap_with_remote};

    fn wrapped(text: &str, format: Format) -> Rewritten {
        let site =
            Site { home: "/home/a".into(), project: None, policy: None, launcher_path: None, forbidden: Vec::new() };
        let wrap = |text: &str| wrap_with_remote(text, format, "bulkhead", &site, &Default::default()).unwrap();
        let wrapped = wrap(text);
        assert_eq!(unwrap(&wrapped.text, format).unwrap().text, text);
        assert_eq!(wrap(&wrapped.text).text, wrapped.text);
        wrapped
    }

    /// The words from the URL on, and the whole entry.
    fn wrapped_json(entry: Value) -> (String, Value) {
        let config = json!({ "mcpServers": { "s": entry } });
        let text = wrapped(&format!("{config:#}"), Format::Json).text;
        let mut new: Value = serde_json::from_str(&text).unwrap();
        // A client may save the file in another layout and order.
        new.sort_all_objects();
        let restored = unwrap(&format!("{new:#}"), Format::Json).unwrap().text;
        assert_eq!(serde_json::from_str::<Value>(&restored).unwrap(), config);
        let entry = new["mcpServers"]["s"].take();
        let words = entry.get("args").unwrap_or(&entry["command"]).as_array().unwrap().iter();
        let words: Vec<&str> = words.map(|word| word.as_str().unwrap()).collect();
        assert!(!words.concat().contains("made-up"), "{words:?}");
        (words.join(" ").split_once(" -- ").unwrap().1.into(), entry)
    }

    #[test]
    fn headers_become_variables() {
        let headers = json!({ "Authorization": "Bearer made-up", "X-Api-Key": "${KEY}" });
        let (words, entry) =
            wrapped_json(json!({ "type": "http", "url": "https://a.example/mcp", "headers": headers }));
        assert_eq!(words, "https://a.example/mcp --bearer MCP_TOKEN --header X-Api-Key=MCP_HEADER_X_API_KEY");
        assert_eq!(entry["env"], json!({ "MCP_TOKEN": "made-up", "MCP_HEADER_X_API_KEY": "${KEY}" }));
        assert_eq!([&entry["type"], &entry["command"]], ["stdio", "bulkhead"]);
    }

    #[test]
    fn a_url_that_may_hold_a_secret_becomes_a_variable() {
        for url in [
            "https://a.example/mcp?key=made-up",
            "https://a.example/s/made-up-0123456789/mcp",
            "https://me:made-up@a.example/mcp",
            "https://a.example/${KEY}/mcp",
        ] {
            for headers in [None, Some(json!({})), Some(json!({ "A": "b" }))] {
                let mut entry = json!({ "serverUrl": url });
                entry.as_object_mut().unwrap().extend(headers.map(|headers| ("headers".into(), headers)));
                let (words, entry) = wrapped_json(entry);
                assert!(words.starts_with("https://a.example --url MCP_URL"), "{words}");
                assert_eq!(entry["env"]["MCP_URL"], url);
            }
        }
    }

    #[test]
    fn each_clients_own_spelling_is_kept() {
        let (words, entry) =
            wrapped_json(json!({ "type": "remote", "url": "https://a.example", "headers": { "A": "b" } }));
        assert_eq!((&*words, &entry["type"]), ("https://a.example --header A=MCP_HEADER_A", &json!("local")));
        assert_eq!(entry["environment"]["MCP_HEADER_A"], "b");
        assert_eq!(
            wrapped_json(json!({ "type": "sse", "url": "http://localhost:1/" })).0,
            "http://localhost:1/ --transport sse"
        );
        for url in ["${input:url}", "{env:URL}", "${U:-https://a.example/?key=made-up}", "https://${HOST}/mcp"] {
            assert_eq!(wrapped_json(json!({ "url": url })).0, "url-in:MCP_URL");
        }
        let oauth = json!({ "clientId": "c", "callbackPort": 3118 });
        let (words, _) = wrapped_json(json!({ "url": "https://a.example", "oauth": oauth }));
        assert_eq!(words, "https://a.example --client-id c --callback-port 3118");
    }

    #[test]
    fn codex_keeps_its_comments_and_its_own_variable() {
        for headers in ["", "http_headers = { A = 'b' }\r\n", "[mcp_servers.s.http_headers]\r\n  \"A\" = 'b'\r\n"] {
            let text = format!(
                "[mcp_servers.s]\r\nurl = 'https://a.example/?k=v' # why\r\nbearer_token_env_var = \"T\"\r\n{headers}"
            );
            let new: toml::Table = wrapped(&text, Format::Toml).text.parse().unwrap();
            let entry = &new["mcp_servers"]["s"];
            assert_eq!(entry["env_vars"][0].as_str(), Some("T"));
            assert_eq!(entry["env"]["MCP_URL"].as_str(), Some("https://a.example/?k=v"));
            assert_eq!(entry["env"].get("MCP_HEADER_A").is_some(), !headers.is_empty());
        }
    }

    #[test]
    fn an_entry_that_has_gained_what_a_remote_one_cannot_have_stays_wrapped() {
        for more in ["env = { A = 'b' }", "env_vars = ['HTTPS_PROXY']", "cwd = '/'"] {
            let text = wrapped("[mcp_servers.s]\nurl = 'https://a.example'\n", Format::Toml).text + more;
            let kept = unwrap(&text, Format::Toml).unwrap();
            assert!(kept.text == text && matches!(kept.findings[0].state, State::Unknown(_)), "{more}");
        }
    }

    #[test]
    fn what_cannot_be_carried_over_stays_with_its_reason() {
        for (entry, reason) in [
            ("type = 'ws'\nurl = 'wss://a.example'", "WebSocket"),
            ("url = 'https://a.example'\nheadersHelper = 'x'", "`headersHelper`"),
            ("url = 'https://a.example'\nhttp_headers.A = 'a'\nhttp_headers.B = 'b'", "layout"),
            ("url = 'https://a.example'\nhttp_headers = { A-B = 'a', a_b = 'b' }", "a_b"),
            ("url = 'a.example'", "http"),
        ] {
            let text = format!("[mcp_servers.s]\n{entry}");
            let new = wrapped(&text, Format::Toml);
            assert!(matches!(&new.findings[0].state, State::Exposed(why) if why.contains(reason)), "{entry}");
            assert_eq!(new.text, text);
        }
    }
}
