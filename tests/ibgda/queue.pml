/* A model of `submit` in symheap/queue.h, for Spin: threads reserve, fill, publish and ring, and a
 * NIC fetches at any time after a doorbell. Steps are sequentially consistent; the fences that make
 * them so are looked for in the machine code.
 *
 * It shows that no slot is fetched unfilled or overwritten, no thread waits for ever, and all that
 * was demanded is sent. Each NO_* takes one step out. */

#define BATCH 2
#define DEPTH 4

/* One thread makes two posts. Of two more, another makes these, and a third the rest. */
#ifndef OTHER_POSTS
#define OTHER_POSTS 1
#endif

#define lap(index) ((index) / DEPTH % 2)
#define is_published(index) (mark[(index) % DEPTH] != lap(index))

byte reserved, demands, turn, met, rung;
bit mark[DEPTH];

/* What the NIC shares: one more than each slot's index, and how far its completions vouch. */
byte ring[DEPTH], record, bell, finished;
bit wants_completion[DEPTH];

/* The end of the last batch whose thread has left it to the queue. */
byte demanded;

inline scan() {
    wanted = demands;
    /* Marks do not turn back before a doorbell, so the last one read dates them all. */
    atomic {
        ready = rung;
        do
        :: is_published(ready) -> ready++
        :: else -> break
        od
    }
    atomic {
        wanted = (wanted != met && ready == reserved -> wanted : 0);
        ready = ((wanted != 0 -> ready != rung : ready / BATCH != rung / BATCH) -> ready : 0);
        if
        :: ready != 0 -> wants_completion[(ready - 1) % DEPTH] = 1; rung = ready
        :: else
        fi
    }
    atomic {
        record = (ready != 0 -> ready : record);
#if !defined(BY_RECORD) && !defined(NO_DOORBELL)
        bell = record;
#endif
        met = (wanted != 0 -> wanted : met);
        wanted = 0;
        ready = 0
    }
}

proctype thread(byte posts) {
    byte first, last, awaited_turn, wanted, ready;
    do
    :: atomic {
           posts > 0 -> posts--;
           first = reserved;
           select (last : first .. first + BATCH - 1);
           reserved = last + 1
       }
       atomic {
#ifndef NO_WAIT_FOR_ROOM
           finished + DEPTH > last;
#endif
           ring[first % DEPTH] = first + 1;
           ring[last % DEPTH] = last + 1
       }
       /* A batch's end is published first, if it is in another word of marks. */
       if
       :: atomic { first / BATCH != last / BATCH -> mark[last % DEPTH] = 1 - lap(last) }
       :: else
       fi;
       atomic { mark[last % DEPTH] = 1 - lap(last); mark[first % DEPTH] = 1 - lap(first) }
       atomic {
           if
           :: demands++; demanded = (demanded > last -> demanded : last + 1)
           :: skip /* It is deferred. */
           fi;
           first = 0;
           last = 0
       }
#ifdef NO_SECOND_SCAN
       awaited_turn = turn | 1;
#else
       awaited_turn = (turn + 1) | 1;
#endif
       if
       :: atomic { turn + 1 == awaited_turn -> turn++; awaited_turn = 0 }
          scan();
          turn++
       :: atomic { turn >= awaited_turn -> awaited_turn = 0 }
       fi
    :: posts == 0 -> break
    od
}

/* A step takes all up to the next request that asks for a completion, which must be rung for. */
active proctype nic() {
end:
    do
    :: atomic {
           finished < bell;
           do
           :: assert(finished < bell && ring[finished % DEPTH] == finished + 1);
              ring[finished % DEPTH] = 0;
              finished++;
              if
              :: wants_completion[(finished - 1) % DEPTH] -> break
              :: else
              fi
           od;
           wants_completion[(finished - 1) % DEPTH] = 0
       }
#if defined(BY_RECORD) && !defined(NO_RINGER)
    :: atomic { bell != record -> bell = record }
#endif
    od
}

init {
    atomic { run thread(2); run thread(OTHER_POSTS); run thread(2 - OTHER_POSTS) }
    _nr_pr == 2;
    finished >= demanded
}
