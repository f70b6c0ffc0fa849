// A team as a kernel sees it, and the waits that end when it fails.
#ifndef SYMHEAP_TEAM_H
#define SYMHEAP_TEAM_H

#include "scope.h"
#include "state.h"

namespace symheap {
namespace detail {

// `Report::waiter`.
enum Waiter : u32 { COLLECTIVE, WAIT_UNTIL, BARRIER };

// What the host passes for a team.
struct TeamView {
    TeamState *state;
    u64 timeout;
    u32 me;
    u32 size;

    SYMHEAP_INLINE bool has_failed() const { return load_relaxed(&state->has_failed) != 0; }

    // Fails the team, outside any collective.
    template <class Describe>
    SYMHEAP_INLINE void give_up(Cause cause, u32 member, Describe describe) const {
        fail(state, cause, load_relaxed(&state->sequence) + 1, [&](Report &report) {
            report.ticket = NO_TICKET;
            report.timeout = timeout;
            report.member = member;
            describe(report);
        });
    }

    // One thread's wait for all members that `is_awaited`, or else for any. False if it gave up.
    template <class IsReady, class IsAwaited>
    SYMHEAP_INLINE bool wait(Waiter waiter, bool needs_all, IsReady is_ready,
                             IsAwaited is_awaited) const {
        u32 culprit = me;
        Cause cause = spin(timeout, is_ready, [&] { return look(needs_all, is_awaited, culprit); });
        if (cause != NONE) {
            give_up(cause, culprit, [&](Report &report) {
                report.waiter = waiter;
#pragma unroll 1
                for (u32 member = 0; member < size; ++member) {
                    report.late[member / 64] |= u64(is_awaited(member)) << member % 64;
                }
            });
        }
        return cause == NONE;
    }

  private:
    // Why waiting on is in vain, if it is, and through whom.
    template <class IsAwaited>
    SYMHEAP_INLINE Cause look(bool needs_all, IsAwaited is_awaited, u32 &culprit) const {
        const Status *status = state->status;
        if (has_failed() || load_relaxed(&status->stop_from) != 0) {
            return STOPPED;
        }
        if (u64 killed = load_acquire(&status->killed)) {
            culprit = u32(killed - 1);
            return PEER_GONE;
        }
        u32 gone = me;
        bool has_hope = false;
#pragma unroll 1
        for (u32 member = 0; member < size; ++member) {
            if (load_relaxed(&state->failed_at[member]) != 0) {
                culprit = member;
                return PEER_FAILED;
            }
            if (member == me || has_hope || !is_awaited(member)) {
                continue;
            }
            if (load_acquire(&status->is_gone[member]) == 0) {
                has_hope = !needs_all;
            } else if (is_awaited(member)) {
                gone = member;
            }
        }
        culprit = has_hope ? me : gone;
        return culprit == me ? NONE : PEER_GONE;
    }
};

} // namespace detail

// Some ranks, numbered from 0.
class Team {
  public:
    // This rank's number in the team.
    SYMHEAP_INLINE u32 rank() const { return view.me; }

    // The number of members.
    SYMHEAP_INLINE u32 size() const { return view.size; }

    // Whether a kernel of this rank has given up. Threads may get different answers.
    SYMHEAP_INLINE bool has_failed() const { return view.has_failed(); }

    // The scope's operations and writes so far take effect before its later ones.
    template <class Scope> SYMHEAP_INLINE void fence(Scope) const {
        Scope::order();
        detail::fence_system();
    }

    // Returns when the scope's operations and writes so far have taken effect, for every rank.
    template <class Scope> SYMHEAP_INLINE void quiet(Scope scope) const {
        fence(scope);
        Scope::sync();
    }

    // A quiet, and a wait until a scope of each member has made this call. A rank makes one at a
    // time. False if it gave up.
    template <class Scope> [[nodiscard]] SYMHEAP_INLINE bool barrier(Scope) const {
        u64 *entered = view.state->barriers;
        u64 number = detail::load_relaxed(entered + view.me) + 1;
        Scope::order();
        if (!view.has_failed()) {
            for (u32 member = Scope::index(); member < view.size; member += Scope::size()) {
                detail::store_release(&view.state->of(member)->barriers[view.me], number);
            }
        }
        // On a GPU that runs a warp in lockstep, the signals must not be left behind the wait.
        Scope::sync();
        bool has_passed = false;
        if (Scope::index() == 0) {
            u32 next = 0;
            auto is_late = [&](u32 member) {
                return detail::load_acquire(entered + member) < number;
            };
            auto have_all_entered = [&] {
                while (next < view.size && !is_late(next)) {
                    ++next;
                }
                return next == view.size;
            };
            has_passed = view.wait(detail::BARRIER, true, have_all_entered, is_late);
        }
        Scope::order();
        return Scope::share(has_passed) != 0;
    }

  private:
    template <class T> friend class Window;

    detail::TeamView view;
};

} // namespace symheap

#endif
