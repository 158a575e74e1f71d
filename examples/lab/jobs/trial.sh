#!/bin/sh
echo "trial $FLEETQUEUE_ARRAY_INDEX starts"
sleep 1
