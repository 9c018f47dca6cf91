//! The files that are compiled in: the API's description, the console and the browser client.

use std::io::Read;

use flate2::bufread::GzDecoder;
use hyper::{HeaderMap, StatusCode, header};

use super::call::Call;
use super::login::header;
use super::reply::{self, Answer, ApiError, set_header};
use crate::transport::http::{Body, Reply};

struct File {
    path: &'static str,
    media_type: &'static str,
    /// The ETag, which changes with the content.
    tag: &'static str,
    gzipped: &'static [u8],
}

// `build.rs` defines `DESCRIPTION`, and `CONSOLE`, which is empty without that feature.
include!(concat!(env!("OUT_DIR"), "/files.rs"));

pub async fn description(call: Call) -> Answer {
    Ok(DESCRIPTION.reply(&call.headers))
}

pub fn serve(path: &str, headers: &HeaderMap) -> Answer {
    let path = if path == "/" { "/index.html" } else { path };
    let Some(file) = CONSOLE.iter().find(|file| file.path == path) else {
        return Err(ApiError::not_found(match cfg!(feature = "console") {
            true => "there is no such file; the console is at /",
            false => {
                "the console was compiled out; use /api/v1, /metrics or /healthz, or build with \
                 the feature console"
            }
        }));
    };
    let mut reply = file.reply(headers);
    // A page of another origin needs this to import a module.
    if path == "/motemq.js" {
        set_header(&mut reply, header::ACCESS_CONTROL_ALLOW_ORIGIN, "*");
    }
    Ok(reply)
}

impl File {
    fn reply(&self, headers: &HeaderMap) -> Reply {
        let mut reply = reply::content(self.media_type, self.gzipped);
        if header(headers, header::IF_NONE_MATCH).contains(self.tag) {
            (*reply.status_mut(), *reply.body_mut()) = (StatusCode::NOT_MODIFIED, Body::default());
        } else if header(headers, header::ACCEPT_ENCODING).contains("gzip") {
            set_header(&mut reply, header::CONTENT_ENCODING, "gzip");
        } else {
            let mut plain = Vec::new();
            GzDecoder::new(self.gzipped).read_to_end(&mut plain).expect("the build zipped it");
            *reply.body_mut() = Body::whole(plain);
        }
        set_header(&mut reply, header::ETAG, &format!("W/{}", self.tag));
        set_header(&mut reply, header::VARY, "Accept-Encoding");
        // Browsers revalidate each time, so that an upgrade shows at once.
        set_header(&mut reply, header::CACHE_CONTROL, "no-cache");
        reply
    }
}
