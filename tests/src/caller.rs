//! The holder of one API token of the real control plane.

use reqwest::header::HeaderMap;
use reqwest::{Method, RequestBuilder};
use serde_json::Value;

pub struct Caller {
    pub number: String,
    pub token: String,
    /// It holds the token.
    pub file: String,
    pub(crate) url: String,
    pub(crate) client: reqwest::Client,
}

#[derive(Debug)]
pub struct Told {
    pub status: u16,
    pub headers: HeaderMap,
    /// Null if it is not JSON.
    pub body: Value,
}

impl Told {
    pub async fn to(request: RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Self { status, headers, body: response.json().await.unwrap_or_default() }
    }

    #[track_caller]
    pub fn ok(self) -> Value {
        assert!(self.status < 300, "{self:?}");
        self.body
    }

    #[track_caller]
    pub fn id(self) -> String {
        self.ok()["id"].as_str().unwrap().into()
    }

    /// Such as `403 not_granted`.
    #[track_caller]
    pub fn problem(&self) -> String {
        assert_eq!(self.headers["content-type"], "application/problem+json", "{self:?}");
        format!("{} {}", self.status, self.body["code"].as_str().unwrap())
    }
}

impl Caller {
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url)).bearer_auth(&self.token)
    }

    pub async fn get(&self, path: &str) -> Told {
        Told::to(self.request(Method::GET, path)).await
    }

    pub async fn post(&self, path: &str, body: Value) -> Told {
        Told::to(self.request(Method::POST, path).json(&body)).await
    }

    pub async fn delete(&self, path: &str) -> Told {
        Told::to(self.request(Method::DELETE, path)).await
    }

    /// One key of each item in a list's first page.
    pub async fn each(&self, path: &str, key: &str) -> Vec<Value> {
        self.get(path).await.ok()["items"].as_array().unwrap().iter().map(|item| item[key].clone()).collect()
    }
}
