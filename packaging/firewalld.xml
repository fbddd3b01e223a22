<?xml version="1.0" encoding="utf-8"?>
<service>
  <short>routedlb</short>
  <description>BGP, BFD and the metrics port of a routedlb load balancer. "lbctl firewall" adds the ports of its services.</description>
  <port protocol="tcp" port="179"/>
  <port protocol="udp" port="3784"/>
  <port protocol="tcp" port="9179"/>
</service>
