"""SunSpec over Modbus, as client and as a served inverter, battery or meter. The maps are pysunspec2's."""
