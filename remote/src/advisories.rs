//! Asks OSV which advisories concern the releases on stdin, and prints them. See <https://google.github.io/osv.dev/api/>.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use bulkhead_settings::advisories::{Advisory, Release};
use futures_util::{StreamExt, TryStreamExt, stream};
use reqwest::{Client, RequestBuilder};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::failure::root_cause;

/// OSV's own limit.
const QUERIES_IN_A_BATCH: usize = 1000;
const MAX_PAGES: usize = 100;
const REQUESTS_AT_ONCE: usize = 8;
const TIME_FOR_A_REQUEST: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
struct Batch {
    results: Vec<Page>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Page {
    vulns: Vec<Record>,
    next_page_token: Option<String>,
}

/// A batch gives only its id.
#[derive(Deserialize)]
struct Record {
    id: String,
    #[serde(default)]
    aliases: Vec<String>,
    #[serde(default)]
    summary: String,
    withdrawn: Option<String>,
    #[serde(default)]
    database_specific: Value,
}

struct Osv<'a> {
    client: Client,
    url: &'a str,
}

pub async fn report(url: &str) -> Result<()> {
    let releases: Vec<Release> = serde_json::from_reader(std::io::stdin().lock())?;
    let osv = Osv { client: Client::builder().timeout(TIME_FOR_A_REQUEST).build()?, url: url.trim_end_matches('/') };
    let mut concerned: BTreeMap<String, Vec<Release>> = BTreeMap::new();
    for batch in releases.chunks(QUERIES_IN_A_BATCH) {
        for (id, release) in osv.ids_for(batch).await? {
            concerned.entry(id).or_default().push(release.clone());
        }
    }
    let advisories = stream::iter(concerned).map(|(id, releases)| osv.advisory(id, releases));
    let advisories: Vec<Option<Advisory>> = advisories.buffered(REQUESTS_AT_ONCE).try_collect().await?;
    println!("{}", json!(advisories.into_iter().flatten().collect::<Vec<_>>()));
    Ok(())
}

async fn answer_to<T: DeserializeOwned>(request: RequestBuilder) -> Result<T> {
    let answer = async { request.send().await?.error_for_status()?.json().await };
    answer.await.map_err(|error: reqwest::Error| anyhow!(root_cause(&error.without_url())))
}

impl Osv<'_> {
    async fn ids_for<'a>(&self, releases: &'a [Release]) -> Result<Vec<(String, &'a Release)>> {
        let mut open: Vec<(&Release, Option<String>)> = releases.iter().map(|release| (release, None)).collect();
        let mut found = Vec::new();
        for _ in 0..MAX_PAGES {
            let mut queries = Vec::new();
            for (Release { ecosystem, name, version }, token) in &open {
                let mut query = json!({ "package": { "ecosystem": ecosystem, "name": name }, "version": version });
                if let Some(token) = token {
                    query["page_token"] = json!(token);
                }
                queries.push(query);
            }
            let request = self.client.post(format!("{}/v1/querybatch", self.url)).json(&json!({ "queries": queries }));
            let Batch { results } = answer_to(request).await?;
            ensure!(results.len() == open.len(), "it has answered {} of {} queries", results.len(), open.len());
            for ((release, _), page) in std::mem::take(&mut open).into_iter().zip(results) {
                found.extend(page.vulns.into_iter().map(|record| (record.id, release)));
                if let Some(token) = page.next_page_token.filter(|token| !token.is_empty()) {
                    open.push((release, Some(token)));
                }
            }
            if open.is_empty() {
                return Ok(found);
            }
        }
        Err(anyhow!("its answer has over {MAX_PAGES} pages"))
    }

    /// `None` if it has been withdrawn.
    async fn advisory(&self, id: String, releases: Vec<Release>) -> Result<Option<Advisory>> {
        let record: Record = answer_to(self.client.get(format!("{}/v1/vulns/{id}", self.url))).await?;
        if record.withdrawn.is_some() {
            return Ok(None);
        }
        // GitHub's advisories have no prefix for malware, but the weakness "embedded malicious code".
        let weaknesses = record.database_specific["cwe_ids"].as_array();
        let is_malware = record.aliases.iter().chain([&id]).any(|name| name.starts_with("MAL-"))
            || weaknesses.is_some_and(|all| all.contains(&json!("CWE-506")));
        let severity = record.database_specific["severity"].as_str().map(str::to_lowercase);
        Ok(Some(Advisory { id, summary: record.summary, severity, is_malware, releases }))
    }
}
