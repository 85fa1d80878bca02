//! What follows when a request fails, takes too long, or loses its session.

use anyhow::Result;
use reqwest::StatusCode;
use rmcp::model::{ErrorData, RequestId};

use super::{Bridge, write_error};
use crate::failure::{self, Failure, HAS_NOT_RUN, MAY_HAVE_RUN, REFUSES_REQUEST};
use crate::own_messages;

impl Bridge {
    pub(super) fn on_failure(&mut self, id: RequestId, failure: &Failure) -> Result<()> {
        let may_use_sse = self.http.target.transport.is_none()
            && self.awaited.as_ref() == Some(&id)
            && self.pending.has("initialize")
            && failure::status_of(failure).is_some_and(|status| REFUSES_REQUEST.contains(&status));
        if may_use_sse
            && !self.uses_sse
            && let Some(request) = self.pending.take(&id)
        {
            (self.connection, self.uses_sse) = (None, true);
            self.refusal_of_http = Some(failure::describe(failure, &self.http.target));
            self.send_request(id, request.sent, request.is_own);
            return Ok(());
        }
        if self.awaited.as_ref() == Some(&id) && self.http.target.transport.is_none() {
            self.uses_sse = false;
        }
        if let Some(refusal) = self.refusal_of_http.take()
            && !matches!(failure, Failure::Io(_))
        {
            return self.fail(id, refusal);
        }
        // The older transport has no other way to say that a session has ended.
        let has_ended = self.uses_sse && failure::status_of(failure) == Some(StatusCode::NOT_FOUND);
        if has_ended && self.awaited.is_none() || matches!(failure, Failure::SessionExpired) {
            return self.on_unknown_session(id);
        }
        self.fail(id, failure::describe(failure, &self.http.target))
    }

    /// Any request but a call is sent again, in a new session.
    pub(super) fn on_unknown_session(&mut self, id: RequestId) -> Result<()> {
        let request = self.pending.take(&id).filter(|request| !request.is_own);
        self.end_session()?;
        let Some(request) = request else { return Ok(()) };
        if request.sent.method() == "tools/call" || self.repeated.as_ref() == Some(&id) {
            let text = failure::describe(&Failure::SessionExpired, &self.http.target);
            return write_error(ErrorData::internal_error(text, None), Some(id));
        }
        self.repeated = Some(id.clone());
        self.held.push_front((id, request.sent));
        Ok(())
    }

    pub(super) fn on_time_up(&mut self) -> Result<()> {
        let Some((id, limit, _)) = self.pending.next_to_expire() else { return Ok(()) };
        let (is_awaited, awaits_user) = (self.awaited.as_ref() == Some(&id), self.http.login.page.is_waiting());
        if awaits_user && !is_awaited {
            self.send(None, own_messages::cancelled(&id)?);
            return self.fail(id, self.awaits_sign_in());
        }
        if awaits_user && self.pending.is_own(&id) && !self.has_tried_discover {
            self.fail_held(&ErrorData::internal_error(self.awaits_sign_in(), None))?;
        }
        if self.http.login.has_been_busy() {
            self.pending.restart_clocks();
            return Ok(());
        }
        if !is_awaited {
            self.send(None, own_messages::cancelled(&id)?);
        }
        let (origin, seconds) = (&self.http.target.origin, limit.as_secs());
        let advice = "If it needs longer, the user can add `--timeout 30m` after the URL in its entry.";
        self.fail(id, format!("{origin} has not answered in {seconds} seconds. {MAY_HAVE_RUN} {advice}"))
    }

    pub(super) fn awaits_sign_in(&self) -> String {
        format!("{} waits for the user to sign in. {HAS_NOT_RUN} Call again once they have.", self.http.target.origin)
    }

    pub(super) fn fail(&mut self, id: RequestId, text: String) -> Result<()> {
        let error = ErrorData::internal_error(text, None);
        let was_opening = self.awaited.as_ref() == Some(&id) && self.pending.has("server/discover");
        self.on_answer(id, Err(error.clone()))?;
        if was_opening { self.fail_to_open(&error) } else { Ok(()) }
    }

    /// The held requests get the same error, or each would wait for a try of its own.
    pub(super) fn fail_to_open(&mut self, error: &ErrorData) -> Result<()> {
        self.end_session()?;
        self.fail_held(error)
    }

    pub(super) fn fail_held(&mut self, error: &ErrorData) -> Result<()> {
        for (id, _) in std::mem::take(&mut self.held) {
            write_error(error.clone(), Some(id))?;
        }
        Ok(())
    }

    pub(super) fn end_session(&mut self) -> Result<()> {
        self.connection = None;
        self.sends.clear();
        self.http.originals.clear();
        let text = format!("The session with {} has ended. {MAY_HAVE_RUN}", self.http.target.origin);
        let error = ErrorData::internal_error(text, None);
        for (id, request) in self.pending.take_all() {
            if !request.is_own {
                write_error(error.clone(), Some(id))?;
            }
        }
        // They would open one session after another.
        if self.awaited.take().is_some() {
            self.fail_held(&ErrorData::internal_error(
                format!("{} opens no session. {HAS_NOT_RUN}", self.http.target.origin),
                None,
            ))?;
        }
        Ok(())
    }
}
